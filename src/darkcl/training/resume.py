"""Build the setup of a resumed run, and check that it matches the run's checkpoint."""

import logging
from dataclasses import fields, replace
from itertools import zip_longest
from pathlib import Path

from darkcl.datasets.class_names import has_real_names
from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import build_graph
from darkcl.training.config import TrainOptions
from darkcl.training.run_directory import RunDirectory
from darkcl.training.run_record import RunRecord, compute_validation_digest
from darkcl.training.setup import TrainingSetup, load_setup
from darkcl.utils.text import StrPath
from darkcl.zoo.catalog import MODEL_NAMES

log = logging.getLogger("darkcl")


def load_resumed_setup(
    data: StrPath,
    requested: TrainOptions,
    record: RunRecord,
    directory: RunDirectory,
    *,
    has_checkpoint: bool,
) -> tuple[TrainingSetup, TrainOptions]:
    """Return the setup that continues the run of `record`, and the run's options from now on."""
    if has_checkpoint:
        _check_unused_weights(requested.weights, record.options.weights)
        requested = replace(requested, weights=None)
    cfg_changes, options = _merge_options(record.options, requested, directory)
    setup = load_setup(
        data, cfg_changes, held_out_images=record.held_out_images if has_checkpoint else ()
    )
    if has_checkpoint:
        _check_classes(setup, record, directory)
        _check_validation_images(setup, record, directory)
        if setup.graph.parameters != build_graph(read_cfg(directory.cfg_path)).parameters:
            raise UsageError(
                "other classes or another size would change the shapes of this run's weights. "
                f"Start a new run with --weights {directory.path}"
            )
    return setup, options


def _merge_options(
    recorded: TrainOptions, requested: TrainOptions, directory: RunDirectory
) -> tuple[TrainOptions, TrainOptions]:
    """Return the changes to the directory's cfg, and the run's options from now on."""
    changes = {}
    for field in fields(TrainOptions):
        value = getattr(requested, field.name)
        if value is not None and value != getattr(recorded, field.name):
            changes[field.name] = value
    if (model := changes.pop("model", None)) and recorded.model:
        has_same_name = Path(model).name.lower() == Path(recorded.model).name.lower()
        run_paths = directory.cfg_path.resolve(), directory.path.resolve()
        if not has_same_name and Path(model).resolve() not in run_paths:
            raise UsageError(f"{directory.path} holds a run of {recorded.model}, not of {model}")
    merged = replace(recorded, **changes)
    cfg_changes = replace(
        TrainOptions(**changes), model=str(directory.cfg_path), names=merged.names, seed=merged.seed
    )
    return cfg_changes, merged


def _check_unused_weights(weights: str | None, initial_weights: str | None) -> None:
    """Report that `weights` is unused. A restart script may repeat a path that was removed."""
    if weights is None:
        return
    exists = Path(weights).exists() or weights.lower() in MODEL_NAMES
    if weights != initial_weights and not exists:
        raise FormatError(
            f"--weights {weights}: no such file, directory or model. "
            "--resume continues from the checkpoint and needs no --weights"
        )
    if not exists:
        log.warning("--weights %s does not exist, but the checkpoint replaces it.", weights)
    elif weights != initial_weights:
        log.warning("--weights %s is not used: --resume continues from the checkpoint.", weights)


def _check_classes(setup: TrainingSetup, record: RunRecord, directory: RunDirectory) -> None:
    # Numbered classes have no order to contradict; their count is checked through the shapes.
    if not record.class_names or not has_real_names(record.class_names):
        return
    name_pairs = zip_longest(record.class_names, setup.class_names)
    for class_id, names in enumerate(name_pairs):
        if names[0] != names[1]:
            old_name, new_name = (repr(name) if name else "absent" for name in names)
            raise UsageError(
                f"the class names differ from the checkpoint's: class {class_id} was {old_name} "
                f"and is now {new_name}. Restore the names of {directory.names_path}, "
                f"or start a new run with --weights {directory.path}"
            )


def _check_validation_images(
    setup: TrainingSetup, record: RunRecord, directory: RunDirectory
) -> None:
    if setup.has_held_out_images and not record.held_out_images:
        raise UsageError(
            "the data set names no validation images, and images held out now would have been "
            "trained on. Restore the run's validation images, "
            f"or start a new run with --weights {directory.path}"
        )
    if setup.has_held_out_images or record.validation_digest is None:
        return
    if record.validation_digest != compute_validation_digest(setup):
        log.warning(
            "The validation images differ from the checkpoint's, so new scores are not comparable "
            "with that of %s.",
            directory.best_weights_path,
        )
