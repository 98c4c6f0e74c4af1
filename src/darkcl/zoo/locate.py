"""Resolve a model's name, file or training directory to its files."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.data_file import find_data_path, read_data_file
from darkcl.utils.text import StrPath, find_closest_match
from darkcl.zoo.catalog import DEFAULT_MODEL, MODEL_NAMES, ONNX_MODELS, PUBLISHED_MODELS
from darkcl.zoo.download import fetch_file
from darkcl.zoo.generated_files import generate_cfg_file, generate_names_file

BUILT_IN_CFG_PATH = Path(__file__).with_name(DEFAULT_MODEL) / f"{DEFAULT_MODEL}.cfg"
_TRAINED_CFG_NAME = "model.cfg"
_ONNX_SUFFIX = ".onnx"
_PYTORCH_SUFFIXES = ".pt", ".pth"


class ModelFiles(NamedTuple):
    """`weights` and `names` are None if they were not specified and are not beside the cfg."""

    cfg: Path
    weights: Path | None
    names: Path | None

    def require_weights(self) -> Path:
        if self.weights is None:
            raise FormatError(
                f"no weights were found for {self.cfg}; name them with --weights, "
                f"or save them as {self.cfg.with_suffix('.weights')}"
            )
        return self.weights


class OnnxFiles(NamedTuple):
    """`names` is None if it was not specified and is not beside the model."""

    model: Path
    names: Path | None


def is_onnx_model(model: StrPath | None) -> bool:
    """Return whether `model` is an .onnx file, or the name of a model that is published as one."""
    if model is None or Path(model).is_dir():
        return False
    is_named = isinstance(model, str) and model.lower() in ONNX_MODELS
    return is_named or Path(model).suffix.lower() == _ONNX_SUFFIX


def locate_onnx_files(
    model: StrPath, weights: StrPath | None = None, names: StrPath | None = None
) -> OnnxFiles:
    """Find the files of a model that `is_onnx_model` accepts, downloading a named one."""
    if weights:
        raise UsageError(f"{model} contains its weights, so {weights} cannot be used with it")
    names_path = _resolve_names_file(names)
    if isinstance(model, str) and model.lower() in ONNX_MODELS:
        return OnnxFiles(fetch_file(ONNX_MODELS[model.lower()]), names_path)
    path = Path(model)
    if not path.exists():
        raise _make_not_found_error(os.fspath(model))
    return OnnxFiles(path, names_path or _find_sibling(path, ".names"))


def locate_model_files(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    *,
    download_weights: bool = True,
) -> ModelFiles:
    """Find a Darknet model's files. `model=None` is the built-in one; `names` may be .data."""
    for file in filter(None, (model, weights)):
        _reject_other_formats(file)
    weights, names = Path(weights) if weights else None, _resolve_names_file(names)
    path = BUILT_IN_CFG_PATH if model is None else Path(model)
    name = model.lower() if isinstance(model, str) else None
    if (path / _TRAINED_CFG_NAME).is_file():
        path /= _TRAINED_CFG_NAME
    elif model is None or name == DEFAULT_MODEL:
        path = BUILT_IN_CFG_PATH
    elif name in PUBLISHED_MODELS:
        if download_weights and not weights:
            weights = fetch_file(PUBLISHED_MODELS[name].weights)
        return ModelFiles(generate_cfg_file(name), weights, names or generate_names_file())
    elif path.is_dir():
        path = _find_single_cfg(path)
    elif not path.exists():
        raise _make_not_found_error(os.fspath(model))
    elif path.suffix.lower() == ".weights":
        weights = weights or path
        path = _find_sibling(path, ".cfg") or _find_single_cfg(path.parent)
    return ModelFiles(path, weights or _find_weights(path), names or _find_sibling(path, ".names"))


def _reject_other_formats(file: StrPath) -> None:
    if is_onnx_model(file):
        raise UsageError(
            f"{file} is an ONNX model, but a Darknet model is needed here. An ONNX model can be "
            "run with --model, but not trained, exported or used as weights"
        )
    if Path(file).suffix.lower() in _PYTORCH_SUFFIXES and not Path(file).is_dir():
        raise FormatError(
            f"{file} is a PyTorch checkpoint, which darkcl never loads because it can contain "
            "code. Export it to ONNX, and use that file. For an Ultralytics model, run\n"
            f"  yolo export {shlex.quote(f'model={file}')} format=onnx"
        )


def _resolve_names_file(names: StrPath | None) -> Path | None:
    if not names or Path(names).suffix.lower() != ".data":
        return Path(names) if names else None
    data = read_data_file(names)
    if path := find_data_path(data, "names") or find_data_path(data, "labels"):
        return path
    raise FormatError(f"{names} has no names= line")


def _find_weights(cfg: Path) -> Path | None:
    file_names = ("best.weights", "last.weights") if cfg.name == _TRAINED_CFG_NAME else ()
    trained_paths = (path for path in map(cfg.with_name, file_names) if path.is_file())
    return next(trained_paths, None) or _find_sibling(cfg, ".weights")


def _find_sibling(path: Path, suffix: str) -> Path | None:
    return next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None)


def _find_single_cfg(directory: Path) -> Path:
    cfg_paths = sorted(directory.glob("[!.]*.[cC][fF][gG]"))
    if len(cfg_paths) != 1:
        raise FormatError(f"{directory} holds {len(cfg_paths)} .cfg files; name one with --model")
    return cfg_paths[0]


def _make_not_found_error(model: str) -> FormatError:
    is_bare_name = Path(model).stem == model
    suggestion = (
        f"; did you mean {find_closest_match(model, MODEL_NAMES)}?" if is_bare_name else "."
    )
    return FormatError(
        f"{model}: no such file, directory or model{suggestion} "
        f"The named models are {', '.join(MODEL_NAMES)}"
    )
