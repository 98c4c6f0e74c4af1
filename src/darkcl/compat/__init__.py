"""Compatibility layers, which translate other programs' interfaces into calls of darkcl.

- `command`: the `darknet` command. Its entry point is `command.main.main`.
- `darknet`: Darknet's Python bindings, darknet.py.
- `dnn`: OpenCV 4's `cv2.dnn`, for Darknet models.

Public names and keywords are those of the originals.
"""
