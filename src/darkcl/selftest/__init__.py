"""`darkcl selftest`: compare a device with NumPy, time it, and report the results.

`run.run_selftest` is the entry point. The test suite shares `reference` and `gradients`.
"""
