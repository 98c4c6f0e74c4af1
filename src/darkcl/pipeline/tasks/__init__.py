"""What a job computes and saves. Each task is a frozen `base.Task`, and creates its own sinks.

`detection.DetectionTask`, `counting.CountingTask`, `classification.ClassificationTask` and
`grid.GridTask` are behind `darkcl detect`, `count`, `classify` and `count --grid`.
"""
