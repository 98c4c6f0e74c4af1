"""`detect`, `detector test`, `yolo test` and `classifier predict`: one job per batch of images."""

from argparse import Namespace

from darkcl.compat.command.image_files import ImageFileSink
from darkcl.compat.command.inputs import load_model, read_data_keys
from darkcl.compat.command.lines import format_head_lines, format_image_lines
from darkcl.compat.command.prompt import ImagePrompt
from darkcl.console import EXIT_FAILURE, report_interruption
from darkcl.errors import UsageError
from darkcl.media.frame import Frame
from darkcl.model.detector import DetectOptions
from darkcl.model.model import Model
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.tasks.classification import ClassificationTask
from darkcl.pipeline.tasks.detection import DetectionTask
from darkcl.server.viewers import open_preview_sinks
from darkcl.utils.cancellation import cancel_on_signals
from darkcl.utils.timing import Stage


def detect_images(args: Namespace) -> int:
    keys = read_data_keys(args)
    model = load_model(args, keys)
    options = DetectOptions(args.thresh, nms=args.nms, letterbox=args.letter_box)
    DetectionTask().validate_model(model, options)
    model.session.get_executable(1)  # compiled before the first prompt, and outside the times
    prompt = ImagePrompt(args.rest, keys.origin.parent)
    head_lines, has_failures = format_head_lines(model.session.graph.heads), False
    with (
        ImageFileSink(args.out, model.input_paths, save_labels=args.save_labels) as files,
        open_preview_sinks(show_window=not args.dont_show) as preview_sinks,
    ):
        for sources in prompt:
            files.validate_paths(sources)
            job = Job(JobConfig(sources=sources, model=model, detect_options=options), prompt)
            printer = _DetectionPrinter(args, prompt, job, head_lines)
            with cancel_on_signals(job.cancellation, can_defer=job.has_started):
                result = job.run([printer, files], preview_sinks)
            if result.is_cancelled:
                raise KeyboardInterrupt  # A return would wait for the window to be closed.
            if result.has_write_failure:
                return EXIT_FAILURE
            has_failures |= bool(result.failures)
            files.finish_batch()
        if not has_failures:
            files.close_json()
    return EXIT_FAILURE if has_failures or files.label_failure_count else 0


def classify_images(args: Namespace) -> int:
    keys = read_data_keys(args)
    model = load_model(args, keys)
    if model.session.graph.is_detector:
        raise UsageError(f"{args.cfg} is a detector; use `darknet detector test`")
    task = ClassificationTask(args.t or keys.get_integer("top", 1, minimum=1))
    model.session.get_executable(1)
    prompt = ImagePrompt(args.rest, keys.origin.parent)
    printer, has_failures = _PredictionPrinter(args, prompt, model), False
    for sources in prompt:
        job = Job(JobConfig(sources=sources, model=model, task=task), prompt)
        with cancel_on_signals(job.cancellation, can_defer=job.has_started):
            result = job.run([printer])
        if result.is_cancelled:
            return report_interruption()
        has_failures |= bool(result.failures)
    return EXIT_FAILURE if has_failures else 0


class _DetectionPrinter(Sink):
    """Prints Darknet's lines for each image of `job`."""

    def __init__(self, args: Namespace, prompt: ImagePrompt, job: Job, head_lines: str) -> None:
        self._args, self._prompt, self._job, self._head_lines = args, prompt, job, head_lines

    def write_frame(self, result: FrameResult) -> None:
        seconds = self._prompt.finish_image()
        if len(self._job.config.sources) == 1:  # Nothing overlaps, so report what Darknet times.
            seconds = self._job.get_status().stage_seconds[Stage.NETWORK]
        time_line = _format_time_line(self._args, result.frame, seconds)
        box_lines = format_image_lines(result.detections, self._args.ext_output)
        self._prompt.print_answer(self._head_lines + time_line + box_lines)


class _PredictionPrinter(Sink):
    """Prints Darknet's lines for each classified image."""

    def __init__(self, args: Namespace, prompt: ImagePrompt, model: Model) -> None:
        self._args, self._prompt, self._model = args, prompt, model

    def write_frame(self, result: FrameResult) -> None:
        model, tree = self._model, self._model.session.graph.tree
        seconds = self._prompt.finish_image()
        lines = [
            "{} {}\n".format(*model.size),
            _format_time_line(self._args, result.frame, seconds),
        ]
        for class_id, name, confidence in result.predictions:
            line = f"{name}: {confidence:f}"
            if tree:
                parent_id = tree.parents[class_id]
                parent_name = "Root" if parent_id < 0 else model.names[parent_id]
                line = f"{class_id}, {line}, parent: {parent_name} "
            lines.append(line + "\n")
        self._prompt.print_answer("".join(lines))


def _format_time_line(args: Namespace, frame: Frame, seconds: float) -> str:
    is_yolo_command = args.command.startswith("yolo")
    duration = f"{seconds:f} seconds" if is_yolo_command else f"{1000 * seconds:f} milli-seconds"
    return f"{frame.source.name}: Predicted in {duration}.\n"
