"""Hold out training images for validation, and find the same ones when the run is resumed."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from darkcl.datasets.samples import Samples
from darkcl.errors import FormatError, UsageError
from darkcl.training.fingerprint import compute_fingerprint

log = logging.getLogger("darkcl")

_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_IMAGES = 5000


class HeldOutImage(NamedTuple):
    """`path` is absolute. A run of darkcl 0.2.0 has no `fingerprint`."""

    path: str
    fingerprint: str | None

    @property
    def file_name(self) -> str:
        return PureWindowsPath(self.path).name  # accepts the separators of any system


def hold_out_images(samples: Samples, seed: int) -> tuple[Samples, Samples]:
    """Return (training, validation) samples. All repeats of an image are in the same set."""
    train, validation = split_samples(samples, _select_held_out_paths(samples, seed))
    log.warning(
        "There is no validation list, so %d of the %d images are held out (seed %d).",
        len(validation),
        len(samples),
        seed,
    )
    return train, validation


def split_samples(samples: Samples, held_out_paths: set[Path]) -> tuple[Samples, Samples]:
    """Return the samples that are not in `held_out_paths`, and those that are."""
    is_held_out = np.array([path in held_out_paths for path in samples.paths])
    return (
        samples.select_images(np.flatnonzero(~is_held_out)),
        samples.select_images(np.flatnonzero(is_held_out)),
    )


def identify_images(samples: Samples) -> list[HeldOutImage]:
    return [
        HeldOutImage(os.path.abspath(path), compute_fingerprint(path))  # noqa: PTH100
        for path in dict.fromkeys(samples.paths)
    ]


def find_held_out_paths(samples: Samples, images: Sequence[HeldOutImage], seed: int) -> set[Path]:
    """Return the paths in `samples` of the recorded `images`, also if the data set has moved."""
    paths_by_name = defaultdict(list)
    for path in dict.fromkeys(samples.paths):
        paths_by_name[PureWindowsPath(path).name].append(path)
    matches = (_find_image(image, paths_by_name[image.file_name]) for image in images)
    paths = set(filter(None, matches))
    if not paths and not images[0].fingerprint:
        # Without fingerprints, a moved data set is recognized if the seed selects the same names.
        selected = _select_held_out_paths(samples, seed)
        if sorted(path.name for path in selected) == sorted(image.file_name for image in images):
            paths = selected
    if not paths:
        raise UsageError(
            f"none of the {len(images)} images that this run held out is in the data set "
            f"(first: {images[0].path}). Restore them, or start a new run with --weights"
        )
    if missing_count := len(images) - len(paths):
        log.warning(
            "%d of the %d held-out images were removed or changed, and are no longer scored.",
            missing_count,
            len(images),
        )
    return paths


def _select_held_out_paths(samples: Samples, seed: int) -> set[Path]:
    paths = list(dict.fromkeys(samples.paths))
    if len(paths) < 2:
        raise FormatError("training needs at least two images, or a validation list")
    image_count = min(max(round(_HELD_OUT_FRACTION * len(paths)), 1), _MAX_HELD_OUT_IMAGES)
    indices = np.random.default_rng(seed).permutation(len(paths))[:image_count]
    return {paths[index] for index in indices}


def _find_image(image: HeldOutImage, candidates: Sequence[Path]) -> Path | None:
    """Return the candidate with the recorded content and the most similar path."""
    if not image.fingerprint:
        recorded_path = Path(image.path).resolve()
        return next((path for path in candidates if path.resolve() == recorded_path), None)

    def compare_components(path: Path) -> list[bool]:
        """Return whether each part equals the recorded one, starting at the file name."""
        parts = (PureWindowsPath(p).parts[::-1] for p in (image.path, os.path.abspath(path)))  # noqa: PTH100
        return [recorded == actual for recorded, actual in zip(*parts, strict=False)]

    ranked = sorted(candidates, key=compare_components, reverse=True)
    return next((path for path in ranked if compute_fingerprint(path) == image.fingerprint), None)
