"""OpenCL devices. This is the only package that imports PyOpenCL.

`discovery.devices` lists devices and `discovery.open_device` opens one. `context.Device` allocates
buffers and compiles programs, and `queue.Queue` runs commands. `capabilities.Capabilities` is all
that kernel generators know of a device. `diagnostics` explains why a device is missing.
"""
