"""Measure a model's accuracy on labeled images.

`api.evaluate` is `darkcl.evaluate`. It and training both call `scoring.score_session`, which
returns the results of `detection_metrics` or `classification_metrics`. `submission` writes the
result files of public benchmarks, `plots` draws scores, and `anchors` clusters box sizes.
"""
