"""Reading and writing images and video, and drawing on them.

`sources` resolves paths, globs, camera indices and URLs, and `multiplexer` turns the sources into
a stream of `frame.Frame`. `images` reads and writes still images, `video` decodes and encodes
video, and `canvas.Canvas` draws boxes, lines and labels.
"""
