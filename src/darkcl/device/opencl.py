"""PyOpenCL, and the process-wide set-up that must precede the first OpenCL call."""

import os
from functools import cache

from darkcl.device.drivers import register_unlisted_drivers

# PyOpenCL reads this on import. darkcl caches binaries itself, and PyOpenCL's caches cost start-up
# time and need a writable home directory.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

import pyopencl as cl

__all__ = ["cl", "initialize_opencl"]


@cache
def initialize_opencl() -> None:
    """Configure the OpenCL loader and drivers, which read their variables only once."""
    # Otherwise PoCL compiles each kernel a second time, for the size of its first launch.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    register_unlisted_drivers()
