"""Kernels that make a network's input from 8-bit images.

`resize` is for inference, `augment` for training, and `resize_bytes` reproduces OpenCV's resize.
"""
