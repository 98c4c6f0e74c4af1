"""Choose a GPU's kernels by measurement.

`store.calibrate_device` is the entry point. It runs `measuring` on the representative `layers` once
for each GPU and driver, and puts the result into the device's capabilities. `ranking` turns that
into a choice of algorithm, tile and precision. For a CPU, only `cpu_rates` are measured.
"""
