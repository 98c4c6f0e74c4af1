"""Read COCO JSON, Pascal VOC XML and CVAT XML, which label pixel boxes with class names.

`coco`, `voc` and `cvat` parse their formats into the `records`. `discovery` finds their files in
a directory, and `image_lookup` finds the images that they name. `class_order` numbers the
classes, and `conversion` produces the `Samples`.

A document is a COCO or CVAT file, which describes many images. A VOC file describes one.
"""
