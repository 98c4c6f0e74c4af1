"""A child process that compiles programs. The CPU runtimes compile one at a time per process."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import cast

from darkcl.device.opencl import cl, initialize_opencl

# Subnormal floats slow CPUs down, and make GPUs wrap each exponential and reciprocal in scaling.
BUILD_OPTIONS = "-cl-mad-enable -cl-denorms-are-zero -w"


def get_driver_identity(handle: cl.Device) -> tuple[str, str, str]:
    """Return a key that is equal for devices that accept each other's binaries."""
    return handle.platform.version, handle.name, handle.driver_version


def get_binary(program: cl.Program) -> bytes:
    return cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0]


class CompilerProcess:
    """Compiles for the device `handle`. One thread at a time may call `compile_source`."""

    def __init__(self, handle: cl.Device) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *get_driver_identity(handle)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )

    def compile_source(self, source: str) -> bytes | None:
        """Return the binary, or None if the compilation failed or the process has ended."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(source, self._process.stdin)
            self._process.stdin.flush()
            binary: bytes | None = pickle.load(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return None
        return binary

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _serve_requests(identity: tuple[str, ...]) -> None:
    """Answer each source on stdin with its binary on stdout, until stdin ends."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # drivers print on stdout
    initialize_opencl()
    platforms = (platform for platform in cl.get_platforms() if platform.version == identity[0])
    handles = (handle for platform in platforms for handle in platform.get_devices())
    context = cl.Context([next(h for h in handles if get_driver_identity(h) == identity)])
    while True:
        source, binary = pickle.load(sys.stdin.buffer), None
        with suppress(cl.Error):
            binary = get_binary(cl.Program(context, source).build(BUILD_OPTIONS))
        pickle.dump(binary, replies)
        replies.flush()


if __name__ == "__main__":
    _serve_requests(tuple(sys.argv[1:]))
