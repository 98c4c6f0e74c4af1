"""Results as JSON, CSV, charts and overlays. These modules format; the pipeline's sinks save.

`detections` and `counts` hold the schemas of the JSON and CSV files. `charts` plots the counts over
time, `overlay` draws them on video frames, and `grid` draws a frame's coordinates.
"""
