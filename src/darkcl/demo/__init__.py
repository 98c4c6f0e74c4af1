"""A synthetic traffic video with known ground-truth boxes, for `darkcl demo`.

`scene.RoadScene` composes the frames from `road` (the camera and the background) and `car`.
"""
