"""The public inference API: images in, detections or class predictions out.

The entry points are `model.load` and `model.Model`. `detector.Detector` applies one set of
detection options: tiling, the class filter and NMS.
"""
