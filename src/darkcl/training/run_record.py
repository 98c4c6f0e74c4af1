"""run.json: a run's options, and the data that its checkpoint depends on.

The JSON keys are a stored format. They are independent of the field names.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darkcl.errors import FormatError
from darkcl.training.config import TrainOptions
from darkcl.training.held_out import HeldOutImage, identify_images
from darkcl.training.setup import TrainingSetup
from darkcl.utils.text import read_text

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """darkcl 0.2.0 wrote only `options`. With a validation split, `held_out_images` is empty."""

    options: TrainOptions
    class_names: tuple[str, ...] | None = None
    held_out_images: tuple[HeldOutImage, ...] = ()
    validation_digest: str | None = None


def make_run_record(setup: TrainingSetup, options: TrainOptions) -> RunRecord:
    held_out_images = identify_images(setup.validation_samples) if setup.has_held_out_images else ()
    return RunRecord(
        options=options,
        class_names=setup.class_names,
        held_out_images=tuple(held_out_images),
        validation_digest=compute_validation_digest(setup),
    )


def compute_validation_digest(setup: TrainingSetup) -> str:
    """Return a hash of the validation images' file names, which survives moving the data set."""
    file_names = sorted(path.name for path in setup.validation_samples.paths)
    return hashlib.sha256(json.dumps(file_names).encode()).hexdigest()[:16]


def format_run_record(record: RunRecord) -> str:
    document = {
        "format": FORMAT_VERSION,
        "options": _serialize_options(record.options),
        "classes": record.class_names,
        "held_out": [[image.path, image.fingerprint] for image in record.held_out_images],
        "validation_digest": record.validation_digest,
    }
    return json.dumps(document, indent=1, default=int) + "\n"  # an option may be a NumPy integer


def read_run_record(path: Path) -> RunRecord:
    try:
        document = json.loads(read_text(path))
        if document["format"] != FORMAT_VERSION:
            raise FormatError(
                f"{path.parent} has format {document['format']}, and this darkcl resumes format "
                f"{FORMAT_VERSION}. Use the darkcl that wrote it, or start from it with --weights"
            )
        class_names = document.get("classes")
        return RunRecord(
            options=_deserialize_options(document["options"]),
            class_names=tuple(class_names) if class_names else None,
            held_out_images=tuple(
                HeldOutImage(path=image_path, fingerprint=fingerprint)
                for image_path, fingerprint in document.get("held_out", ())
            ),
            validation_digest=document.get("validation_digest"),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{path} is damaged: {error}") from error


def _serialize_options(options: TrainOptions) -> dict[str, Any]:
    return {
        "model": options.model,
        "weights": options.weights,
        "names": options.names,
        "size": options.size,
        "iterations": options.iterations,
        "batch": options.batch,
        "subdivisions": options.subdivisions,
        "lr": options.lr,
        "seed": options.seed,
        "eval_every": options.eval_every,
    }


def _deserialize_options(values: dict[str, Any]) -> TrainOptions:
    size = values["size"]
    if unknown_keys := values.keys() - _serialize_options(TrainOptions()).keys():
        raise ValueError(f"unknown option {min(unknown_keys)!r}")
    return TrainOptions(
        model=values.get("model"),
        weights=values.get("weights"),
        names=values.get("names"),
        size=size and tuple(size),
        iterations=values.get("iterations"),
        batch=values.get("batch"),
        subdivisions=values.get("subdivisions"),
        lr=values.get("lr"),
        seed=values.get("seed"),
        eval_every=values.get("eval_every"),
    )
