"""Exporters from the IR to other model formats, one subpackage per format: `onnx`."""
