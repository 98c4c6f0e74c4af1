"""Augmented mini-batches.

`augmentation` samples the transforms on the host, `image_cache` keeps decoded images on the device,
and `loader` renders a mini-batch from both. `preview` draws examples for `darkcl check`.
"""
