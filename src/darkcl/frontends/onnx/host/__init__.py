"""ONNX operators in NumPy: they fold constants, and run the part of a graph that selects boxes."""
