"""`cv2.dnn.readNet` and `readNetFromDarknet`, each with a path overload and a buffer overload."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.dnn.net import Net
from darkcl.errors import UsageError
from darkcl.utils.text import StrPath

Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[np.uint8] | Sequence[int]

_UNSUPPORTED_FRAMEWORK_MESSAGE = "darkcl reads only Darknet models: pass a .cfg and its .weights"


@overload
def readNetFromDarknet(cfgFile: StrPath | Buffer, darknetModel: StrPath | Buffer = ...) -> Net: ...
@overload
def readNetFromDarknet(cfgFile: Buffer, *, bufferModel: Buffer) -> Net: ...
@overload
def readNetFromDarknet(*, bufferCfg: Buffer, bufferModel: Buffer = ...) -> Net: ...
def readNetFromDarknet(
    cfgFile: StrPath | Buffer | None = None,
    darknetModel: StrPath | Buffer | None = None,
    *,
    bufferCfg: Buffer | None = None,
    bufferModel: Buffer | None = None,
) -> Net:
    """Read a cfg and its weights into a `Net`. Each is a path, or a buffer of the file's bytes."""
    cfg_source = cfgFile if bufferCfg is None else bufferCfg
    weights_source = darknetModel if bufferModel is None else bufferModel
    with tempfile.TemporaryDirectory() as directory:
        cfg_path = _convert_to_path(cfg_source, Path(directory, "cfg"))
        if cfg_path is None:
            raise UsageError("the cfg is missing or empty: pass cfgFile or bufferCfg")
        return Net(cfg_path, _convert_to_path(weights_source, Path(directory, "weights")))


@overload
def readNet(model: StrPath, config: StrPath = ..., framework: str = ...) -> Net: ...
@overload
def readNet(framework: str, bufferModel: Buffer, bufferConfig: Buffer = ...) -> Net: ...
def readNet(*args: Any, **kwargs: Any) -> Net:
    """Read two paths, in either order, or `("darknet", weights buffer, cfg buffer)`."""
    if "bufferModel" in kwargs or (len(args) > 1 and _is_buffer(args[1])):
        return _read_buffers(*args, **kwargs)
    return _read_paths(*args, **kwargs)


def _read_paths(model: StrPath, config: StrPath | None = "", framework: str | None = "") -> Net:
    config = config or ""
    if Path(model).suffix.lower() == ".cfg" or Path(config).suffix.lower() == ".weights":
        model, config = config, model
    if Path(config).suffix.lower() != ".cfg" and (framework or "").lower() != "darknet":
        raise UsageError(_UNSUPPORTED_FRAMEWORK_MESSAGE)
    return readNetFromDarknet(config, model)


def _read_buffers(framework: str, bufferModel: Buffer, bufferConfig: Buffer = b"") -> Net:
    if framework.lower() != "darknet":
        raise UsageError(_UNSUPPORTED_FRAMEWORK_MESSAGE)
    return readNetFromDarknet(bufferConfig, bufferModel)


def _is_buffer(value: object) -> bool:
    return value is not None and not isinstance(value, str | os.PathLike)


def _convert_to_path(source: StrPath | Buffer | None, buffer_path: Path) -> Path | None:
    """Return a path as it is, or write a buffer to `buffer_path`. An empty source gives None."""
    if source is None or isinstance(source, str | os.PathLike):
        return Path(source) if source else None
    byte_count = buffer_path.write_bytes(bytes(source))
    return buffer_path if byte_count else None
