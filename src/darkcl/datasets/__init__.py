"""Find labeled images, read their labels, and validate both.

`sources.open_dataset_source` interprets a DATA argument, and `dataset.load_dataset` reads it into
a `Dataset`: the class names, the `Samples` of each split, and a `ValidationReport`.
`labels` reads Darknet's label files, and `annotations` reads COCO, Pascal VOC and CVAT.
"""
