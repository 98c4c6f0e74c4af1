"""Consumers of a job's frames and results. Each implements `base.Sink`.

On the job's thread: `tracking`, `detections`, `crops`, `counts` and `classification`.
In the background, on annotated frames: `annotated` (image and video files), `preview` and `window`.
"""
