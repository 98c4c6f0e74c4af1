"""`detector train`, `classifier train` and `yolo train`, which use the cfg unchanged."""

import logging
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from darkcl.compat.command.backups import BackupDirectory
from darkcl.compat.command.inputs import (
    get_device_selectors,
    open_dataset_argument,
    read_data_keys,
    validate_model_type,
)
from darkcl.compat.command.lines import write_stdout
from darkcl.compat.command.progress import ChartFiles, ProgressPrinter
from darkcl.compat.command.scores import parse_scoring_options
from darkcl.compat.command.streams import open_viewers
from darkcl.console import make_compile_progress_callback, print_message
from darkcl.device.context import Device
from darkcl.device.discovery import open_device
from darkcl.errors import DarkclError, DeviceMemoryError, UsageError
from darkcl.evaluation.api import load_difficult_boxes
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.summary import format_layer_table
from darkcl.frontends.darknet.weights_file import open_weights
from darkcl.media.images import write_image
from darkcl.training.callbacks import ChartUpdater, Evaluator, HistoryRecorder
from darkcl.training.config import TrainOptions
from darkcl.training.data.preview import render_preview_grid
from darkcl.training.devices import run_on_devices
from darkcl.training.initialization import create_random_weights, load_initial_weights
from darkcl.training.loop import OptionSpelling, TrainingCallback, run_training_loop
from darkcl.training.setup import TrainingSetup, build_setup, load_dataset_for_graph
from darkcl.training.trainer import DivergedError, Trainer
from darkcl.utils.distributed import Communicator

log = logging.getLogger("darkcl")

_OPTION_SPELLING = OptionSpelling(learning_rate_prefix="learning_rate=", fp32="-precision fp32")
_DETECTOR_EVALUATION_EPOCHS = 4
_CLASSIFIER_EVALUATION_EPOCHS = 2
_MIN_EVALUATION_INTERVAL = 100  # iterations
_CHART_ITERATION_MULTIPLE = 100
_CHART_INTERVAL_SECONDS = 20


def run_train(args: Namespace) -> int:
    setup = _load_setup(args)
    backups = BackupDirectory(read_data_keys(args), setup, args.weights)
    with backups.hold_lock():
        return _run_training(args, setup, backups)


def _run_training(args: Namespace, setup: TrainingSetup, backups: BackupDirectory) -> int:
    net = setup.net
    if args.weights:
        weights = load_initial_weights(setup, str(args.weights))
    else:
        weights = create_random_weights(setup)
    start_iteration = _read_start_iteration(args, backups.batch_size, net.max_batches)
    devices = _open_devices(args)
    setup = _divide_subdivisions(setup, len(devices))
    write_stdout(
        f"{backups.model_name}\nLearning Rate: {net.learning_rate:g}, Momentum: {net.momentum:g}, "
    )
    write_stdout(f"Decay: {net.decay:g}\n")
    if args.show_imgs:
        write_image(Path(f"aug_{backups.model_name}.jpg"), render_preview_grid(setup, devices[0]))

    def train_rank(device: Device, communicator: Communicator) -> Trainer:
        trainer = Trainer(
            setup,
            weights,
            device,
            precision=args.precision,
            iteration=start_iteration,
            communicator=communicator,
            progress=make_compile_progress_callback() if communicator.is_root else None,
        )
        with closing(trainer):
            _validate_trainer(trainer, backups.batch_size)
            if communicator.is_root:
                run_training_loop(trainer, callbacks, _OPTION_SPELLING)
            else:
                with suppress(DivergedError):  # the root saves the weights, and then raises
                    run_training_loop(trainer, [], _OPTION_SPELLING)
        return trainer

    with ExitStack() as stack:
        viewers = open_viewers(args, stack, show_window=not args.dont_show)
        chart = ChartFiles(setup, backups.model_name, backups.file_writer, viewers)
        chart.read_earlier_log(args.chart, start_iteration)
        evaluator = _create_evaluator(args, setup, backups, start_iteration)
        printer = ProgressPrinter(args.command, setup, evaluator)
        callbacks = _list_callbacks(backups, evaluator, printer, chart)
        if viewers:
            chart.write_files()
        trainers = run_on_devices(devices, train_rank)
    backups.file_writer.restore_names()
    if printer.output_error:
        raise printer.output_error
    if trainers[0].iteration < net.max_batches:
        last_path = backups.file_writer.get_actual_path(backups.get_weights_path("last"))
        log.warning("To continue, run the same command with %s as the weights.", last_path)
        raise KeyboardInterrupt
    return 1 if any(trainer.skipped_image_count for trainer in trainers) else 0


def _load_setup(args: Namespace) -> TrainingSetup:
    cfg = read_cfg(args.cfg)
    model = import_cfg(cfg)
    graph, net = model.graph, model.metadata.options
    validate_model_type(args, graph)
    if net.batch == 1 and graph.is_detector:
        raise cfg.net.make_error("batch=1 is for detection; to train, set batch=64", "batch")
    if net.max_batches < 1:
        raise cfg.net.make_error(
            "training needs max_batches=, the number of iterations", "max_batches"
        )
    # Tutorials name a validation list that does not exist, and Darknet reads it only for -map.
    splits = ["train", "valid"] if args.map or args.topk else ["train"]
    dataset = load_dataset_for_graph(open_dataset_argument(args), graph, splits)
    print_message(format_layer_table(model))
    dataset.validation.log_and_raise()
    return build_setup(dataset, cfg, TrainOptions(), darknet_mode=True)


def _read_start_iteration(args: Namespace, batch_size: int, iteration_count: int) -> int:
    """Return the number of iterations that the initial weights have been trained for."""
    if not args.weights or args.clear:
        return 0
    iteration = open_weights(args.weights).seen_image_count // batch_size
    if iteration >= iteration_count:
        raise DarkclError(
            f"{args.weights} has been trained for {iteration} iterations of {batch_size} images, "
            f"and max_batches is {iteration_count}, so nothing is left to do. Add -clear to count "
            "from 0 and fine-tune these weights, or raise max_batches"
        )
    if iteration:
        log.info("Resuming after iteration %d; -clear would count from 0.", iteration)
    return iteration


def _open_devices(args: Namespace) -> list[Device]:
    devices = [open_device(selector) for selector in get_device_selectors(args)]
    if len({device.capabilities.is_gpu for device in devices}) > 1:
        device_names = ", ".join(map(str, devices))
        raise UsageError(f"-gpus names GPUs and a CPU, which would slow them down: {device_names}")
    return devices


def _divide_subdivisions(setup: TrainingSetup, device_count: int) -> TrainingSetup:
    """Distribute the cfg's subdivisions over the devices, so that a mini-batch keeps its size."""
    net = replace(setup.net, subdivisions=max(setup.net.subdivisions // device_count, 1))
    return replace(setup, metadata=replace(setup.metadata, options=net))


def _create_evaluator(
    args: Namespace, setup: TrainingSetup, backups: BackupDirectory, start_iteration: int
) -> Evaluator | None:
    if not (args.map or args.topk):
        return None
    is_detector = setup.graph.is_detector
    default_epochs = _DETECTOR_EVALUATION_EPOCHS if is_detector else _CLASSIFIER_EVALUATION_EPOCHS
    image_count = (args.mAP_epochs or default_epochs) * len(setup.train_samples)
    interval = max(image_count // backups.batch_size, _MIN_EVALUATION_INTERVAL)
    return Evaluator(
        parse_scoring_options(args),
        first_iteration=max(start_iteration + interval, setup.net.burn_in),
        interval=interval,
        difficult=load_difficult_boxes(setup.dataset, setup.validation_samples),
        load_best_weights=lambda: backups.load_best_weights(is_resumed=start_iteration > 0),
    )


def _list_callbacks(
    backups: BackupDirectory,
    evaluator: Evaluator | None,
    printer: ProgressPrinter,
    chart: ChartFiles,
) -> list[TrainingCallback]:
    """Return the root's callbacks, in the order of Darknet's output."""
    chart_updater = ChartUpdater(
        chart.write_files,
        interval_seconds=_CHART_INTERVAL_SECONDS,
        iteration_multiple=_CHART_ITERATION_MULTIPLE,
    )
    callbacks = [
        backups.create_backup_saver(),
        evaluator,
        HistoryRecorder(chart.history),
        printer,
        backups.create_best_saver(),
        chart_updater,
    ]
    return [callback for callback in callbacks if callback]


def _validate_trainer(trainer: Trainer, batch_size: int) -> None:
    """Raise unless every device trains the cfg as written, at the same precision."""
    setup, settings, communicator = trainer.setup, trainer.settings, trainer.communicator
    print_message(
        f"Device: {trainer.device}, {trainer.precision}, {trainer.memory_bytes >> 20} MiB"
    )
    if len(set(communicator.all_gather(trainer.precision))) > 1:
        raise UsageError("these devices would train at different precisions; add -precision fp32")
    if settings.subdivisions != setup.net.subdivisions:
        raise DeviceMemoryError(
            f"{setup.cfg.net.get_location('subdivisions')}: {trainer.device} has too little "
            f"memory for this; set subdivisions={settings.subdivisions * communicator.size}"
        )
    trainer.warn_if_batch_differs(batch_size)
