"""ONNX export. `model.convert_to_onnx` converts a graph, and `model.save_onnx` writes the result.

To export another operation, register a function on `operations.export_op`.
"""
