"""Generate the cfg and the names of a published model, so that only its weights are downloaded."""

import tempfile
from functools import cache
from pathlib import Path

from darkcl.utils.files import get_cache_directory, write_atomically
from darkcl.zoo.architectures import ARCHITECTURES
from darkcl.zoo.catalog import PUBLISHED_MODELS
from darkcl.zoo.coco import COCO_CLASS_NAMES


def generate_cfg_file(model_name: str) -> Path:
    model = PUBLISHED_MODELS[model_name]
    size = model.input_size, model.input_size
    text = ARCHITECTURES[model_name].generate_cfg_text(
        len(COCO_CLASS_NAMES), model.anchors, size, {}, model.head_keys
    )
    return _store_file(f"{model_name}.cfg", text)


def generate_names_file() -> Path:
    return _store_file("coco.names", "".join(f"{name}\n" for name in COCO_CLASS_NAMES))


def _store_file(file_name: str, text: str) -> Path:
    try:
        return _write_if_changed(get_cache_directory() / "models" / "generated" / file_name, text)
    except OSError:  # a read-only cache, as in many containers
        return _write_if_changed(Path(_get_temporary_directory().name, file_name), text)


def _write_if_changed(path: Path, text: str) -> Path:
    """Keep the modification time of an unchanged file, which `--resume` compares."""
    data = text.encode()
    if not path.is_file() or path.read_bytes() != data:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)
    return path


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is removed when the process exits."""
    return tempfile.TemporaryDirectory(prefix="darkcl-")
