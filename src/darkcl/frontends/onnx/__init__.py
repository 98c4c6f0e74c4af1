"""The ONNX front end. `loader.load_onnx_model` is the entry point; see docs/internals/onnx.md."""
