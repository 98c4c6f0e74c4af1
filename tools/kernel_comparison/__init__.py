"""The parts of `tools/compare_kernels.py`: simulated devices, models, recording, normalization."""
