"""`darkcl.train`."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from darkcl.compiler.precision import validate_precision
from darkcl.device.context import CompileProgressCallback
from darkcl.evaluation.options import ScoringOptions
from darkcl.ir.weights import generate_weights
from darkcl.training.callbacks import Evaluator, HistoryRecorder, ProgressReporter, ThroughputMeter
from darkcl.training.cfg_editing import set_key
from darkcl.training.checkpoints import CheckpointSaver
from darkcl.training.config import TrainOptions
from darkcl.training.devices import open_rank_device
from darkcl.training.history import History
from darkcl.training.initialization import load_initial_weights
from darkcl.training.loop import Evaluation, OptionSpelling, TrainingCallback, run_training_loop
from darkcl.training.output_files import check_writable
from darkcl.training.resume import load_resumed_setup
from darkcl.training.run_directory import Checkpoint, RunDirectory
from darkcl.training.run_record import make_run_record
from darkcl.training.setup import TrainingSetup, load_setup
from darkcl.training.trainer import StepReport, Trainer
from darkcl.utils.distributed import Communicator, get_communicator, log_on_root_only
from darkcl.utils.text import StrPath
from darkcl.utils.urls import reject_urls

log = logging.getLogger("darkcl")

# Ten float32 copies: the best and last weights, and the resume state with its temporary file.
_CHECKPOINT_BYTES_PER_PARAMETER = 4 * 10
_OPTION_SPELLING = OptionSpelling(learning_rate_prefix="--lr ", fp32="--precision fp32")

_EVALUATIONS_PER_RUN = 10
_LONG_RUN_EVALUATION_EPOCHS = 4
_MIN_LONG_RUN_EVALUATION_INTERVAL = 2000
_MIN_EVALUATION_INTERVAL = 10


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    """What `darkcl.train` returns. It is also a path, so `load` and `evaluate` take it as a model.

    Attributes:
        directory: The run directory.
        iterations: The number of updates, including those before a resume.
        metric_name: What `best` measures: `mAP@0.5` or `top-1`.
        best: The validation score of best.weights. Under MPI, only rank 0's is current.
        images_per_second: The training speed after warm-up, or 0 if no update was left to do.
        skipped_image_count: The number of images that could not be read.
    """

    directory: Path
    iterations: int
    metric_name: str
    best: float | None
    images_per_second: float
    skipped_image_count: int

    def __fspath__(self) -> str:
        return str(self.directory)


class _OpenedRun(NamedTuple):
    """`is_resumed` is set if the directory's run continues, even if it has no checkpoint yet."""

    setup: TrainingSetup
    options: TrainOptions
    is_resumed: bool


def train(
    data: StrPath,
    out: StrPath,
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: StrPath | None = None,
    size: int | tuple[int, int] | None = None,
    iterations: int | None = None,
    batch: int | None = None,
    subdivisions: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    eval_every: int | None = None,
    resume: bool = False,
    device: str | int | None = None,
    precision: str = "auto",
    on_step: Callable[[StepReport], None] | None = None,
    on_evaluation: Callable[[Evaluation], None] | None = None,
    progress: CompileProgressCallback | None = None,
) -> TrainResult:
    """Train a detector or a classifier, and save it in the run directory `out`.

    An option that is None has the cfg's value or, for a named architecture, a default that depends
    on the data. Under `mpiexec` every rank calls this function, and only rank 0 calls callbacks.

    Args:
        data: A .data file, a data.yaml, a COCO or CVAT file, a list of images or a directory.
        out: The run directory. Without `resume`, a run already in it is moved to `earlier-N`.
        model: A .cfg file, a run directory or a named architecture. The default is `yolov4-tiny`,
            or `classifier` for images that are sorted by class.
        weights: The initial weights: a backbone, a .weights file, a run directory or a model's
            name. By default they are random.
        names: A file of class names that replaces the data set's.
        size: The network input's (width, height) or side, in pixels.
        iterations: The number of updates. A cfg's schedule is scaled to it.
        batch: The number of images in one update, over all ranks.
        subdivisions: The minimum number of mini-batches in one update on each rank. More are used
            if the device's memory requires it.
        lr: The peak learning rate.
        seed: The seed of every random choice; 0 by default.
        eval_every: The number of iterations between evaluations; by default a tenth of the run.
        resume: Continue the run in `out` from its checkpoint.
        device: As for `darkcl.load`. Under `mpiexec` it may be a comma-separated list.
        precision: `fp32`, `fp16` (mixed precision), or `auto` for fp16 where that is faster.
        on_step: Called with each update's `StepReport`.
        on_evaluation: Called with each `Evaluation`, after its checkpoint is saved.
        progress: Called with (kernels compiled, kernel count) during compilation.

    Raises:
        UsageError: An option is invalid, or conflicts with the resumed run.
        FormatError: The cfg, the weights or a label file is missing or invalid.
        DarkclError: The loss became NaN, or `out` cannot be written.
        KeyboardInterrupt: A signal stopped the run. A checkpoint was saved first.
    """
    validate_precision(precision)
    reject_urls(data, out, model, weights, names)
    options = TrainOptions(
        model=os.fspath(model) if model else None,
        weights=os.fspath(weights) if weights else None,
        names=os.fspath(names) if names else None,
        size=(size, size) if isinstance(size, int) else size and (size[0], size[1]),
        iterations=iterations,
        batch=batch,
        subdivisions=subdivisions,
        lr=lr,
        seed=seed,
        eval_every=eval_every,
    )
    directory, communicator = RunDirectory(Path(out)), get_communicator()
    with (
        log_on_root_only(communicator),
        communicator.abort_on_error(),
        directory.hold_lock() if communicator.is_root else nullcontext(),
    ):
        run, checkpoint = _open_run(data, options, directory, communicator, resume)
        setup = run.setup
        history = History(setup.graph.is_detector, checkpoint.history_rows if checkpoint else ())
        trainer = Trainer(
            setup,
            # The checkpoint replaces the generated weights.
            generate_weights(setup.graph)
            if checkpoint
            else load_initial_weights(setup, run.options.weights),
            open_rank_device(device, communicator),
            precision=precision,
            iteration=len(history.rows),
            communicator=communicator,
            progress=progress if communicator.is_root else None,
        )
        with closing(trainer):
            if checkpoint:
                trainer.restore_state(checkpoint.state)
            del checkpoint  # as large as four copies of the weights
            _log_settings(trainer)
            meter = ThroughputMeter()
            callbacks: list[TrainingCallback] = [meter]
            if communicator.is_root:
                _prepare_directory(directory, run, trainer)
                callbacks += [
                    _create_evaluator(trainer, run.options.eval_every, history.best_score),
                    HistoryRecorder(history),
                    CheckpointSaver(directory, history, trainer),
                    ProgressReporter(on_step, on_evaluation),
                ]
            is_complete = run_training_loop(trainer, callbacks, _OPTION_SPELLING)
            if not is_complete:
                log.warning("Saved at iteration %d; --resume continues.", trainer.iteration)
    if not is_complete:
        raise KeyboardInterrupt
    return TrainResult(
        directory=directory.path,
        iterations=trainer.iteration,
        metric_name=history.metrics[0].title,
        best=history.best_score,
        images_per_second=trainer.settings.batch_size * meter.compute_steps_per_second(),
        skipped_image_count=trainer.skipped_image_count,
    )


def _open_run(
    data: StrPath,
    options: TrainOptions,
    directory: RunDirectory,
    communicator: Communicator,
    resume: bool,
) -> tuple[_OpenedRun, Checkpoint | None]:
    """Read the inputs and any checkpoint, and check that `directory` can receive the run."""
    record = directory.read_record() if resume and communicator.is_root else None
    checkpoint = directory.read_checkpoint() if record else None
    record, checkpoint = communicator.broadcast((record, checkpoint))
    if resume and not checkpoint:
        log.warning(
            "%s has no checkpoint yet, so training starts at its first step.", directory.path
        )
    if record:
        setup, options = load_resumed_setup(
            data, options, record, directory, has_checkpoint=bool(checkpoint)
        )
    else:
        setup = load_setup(data, options)
    is_resumed = record is not None
    if communicator.is_root:
        directory.check_user_files(setup, is_resumed)
        if not is_resumed:
            directory.check_inputs(_iterate_input_files(setup, options))
        check_writable(directory.path, _CHECKPOINT_BYTES_PER_PARAMETER * setup.parameter_count)
    return _OpenedRun(setup, options, is_resumed), checkpoint


def _iterate_input_files(setup: TrainingSetup, options: TrainOptions) -> Iterator[Path]:
    yield from map(Path, filter(None, (options.model, options.weights)))
    yield from setup.dataset.iterate_files()


def _prepare_directory(directory: RunDirectory, run: _OpenedRun, trainer: Trainer) -> None:
    """Archive an earlier run, and write the files that describe this one."""
    setup, options = run.setup, run.options
    if trainer.settings.subdivisions != setup.net.subdivisions:
        set_key(setup.cfg.net, "subdivisions", trainer.settings.subdivisions)
    model_files = directory.render_model_files(setup)  # this reads files that archiving may move
    directory.remove_temporary_files()
    if not run.is_resumed or (trainer.iteration == 0 and directory.has_results()):
        archive_path = directory.archive_run()
        weights_path = Path(options.weights).resolve() if options.weights else None
        if archive_path and weights_path == directory.path.resolve():
            options = replace(options, weights=str(archive_path))
    directory.write_static_files(model_files, make_run_record(setup, options))


def _create_evaluator(
    trainer: Trainer, interval: int | None, best_score: float | None
) -> Evaluator:
    interval = interval or _compute_evaluation_interval(trainer)
    return Evaluator(
        ScoringOptions(),
        first_iteration=(trainer.iteration // interval + 1) * interval,
        interval=interval,
        best_score=best_score,
    )


def _compute_evaluation_interval(trainer: Trainer) -> int:
    """Return a tenth of the run or a few epochs, but enough that evaluation does not dominate."""
    setup, batch_size = trainer.setup, trainer.settings.batch_size
    long_run_interval = max(
        _LONG_RUN_EVALUATION_EPOCHS * len(setup.train_samples) // batch_size,
        _MIN_LONG_RUN_EVALUATION_INTERVAL,
    )
    interval = min(math.ceil(trainer.iteration_count / _EVALUATIONS_PER_RUN), long_run_interval)
    return max(interval, 2 * len(setup.validation_samples) // batch_size, _MIN_EVALUATION_INTERVAL)


def _log_settings(trainer: Trainer) -> None:
    """Log the devices and the size of the run. Every rank must call this."""
    setup, settings, communicator = trainer.setup, trainer.settings, trainer.communicator
    net, shape = setup.net, setup.graph.input_shape
    for name in dict.fromkeys(communicator.all_gather(str(trainer.device))):
        log.info("Device: %s, %s, %d MiB", name, trainer.precision, trainer.memory_bytes >> 20)
    if settings.subdivisions != net.subdivisions:
        log.warning("Using subdivisions=%d, to fit the device's memory.", settings.subdivisions)
    trainer.warn_if_batch_differs(net.batch)
    log.info(
        "%d training and %d validation images, %d classes; %d iterations of %d at %dx%d%s",
        len(setup.train_samples),
        len(setup.validation_samples),
        len(setup.dataset.names),
        net.max_batches,
        settings.batch_size,
        shape.width,
        shape.height,
        f", on {communicator.size} ranks" if communicator.size > 1 else "",
    )
    if trainer.iteration >= net.max_batches:
        log.warning(
            "This run has done its %d iterations; --iterations extends it.", trainer.iteration
        )
    elif trainer.iteration:
        log.info("Resuming after iteration %d.", trainer.iteration)
