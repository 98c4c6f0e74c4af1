"""The parts of `compile_offline.py`."""
