"""Boxes, detections, NMS, tiling and image types, in NumPy only.

`boxes` has every IoU and box format conversion. `nms` reduces the rows of `candidates` to the
boxes of `detections.Detections`, and `tiling` splits a large image and merges its tiles' boxes.
"""
