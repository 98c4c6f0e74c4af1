"""Darknet's command line: flags in any position, and files in order or identified by suffix."""

import logging
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from darkcl.errors import UsageError
from darkcl.server.address import Address, parse_address
from darkcl.utils.text import find_closest_match


class Command(NamedTuple):
    """`function` is in this package. `files` is its usage, and `defaults` replace the flags'."""

    function: str
    files: str
    defaults: tuple[tuple[str, Any], ...] = ()


class Flag(NamedTuple):
    """A flag without `parse_value` takes no value. `verbs` limits the commands it affects."""

    help: str
    parse_value: Callable[[str], Any] | None = None
    default: Any = None
    verbs: str = ""


_YOLO_DEFAULTS = (("thresh", 0.2), ("nms", 0.4))
COMMANDS = {
    "detect": Command("images.detect_images", "CFG [WEIGHTS] [IMAGE...]", (("thresh", 0.24),)),
    "detector test": Command("images.detect_images", "DATA CFG [WEIGHTS] [IMAGE...]"),
    "detector demo": Command("demo.run_demo", "DATA CFG [WEIGHTS] [VIDEO]"),
    "detector train": Command("train.run_train", "DATA CFG [WEIGHTS]"),
    "detector map": Command("scores.run_map", "DATA CFG [WEIGHTS]"),
    "detector valid": Command("submission.run_valid", "DATA CFG [WEIGHTS]", (("nms", 0.6),)),
    "detector recall": Command("scores.run_recall", "DATA CFG [WEIGHTS]"),
    "detector calc_anchors": Command("scores.run_calc_anchors", "DATA [CFG]"),
    "classify": Command("images.classify_images", "CFG [WEIGHTS] [IMAGE...]", (("t", 5),)),
    "classifier predict": Command("images.classify_images", "DATA CFG [WEIGHTS] [IMAGE...]"),
    "classifier train": Command("train.run_train", "DATA CFG [WEIGHTS]"),
    "classifier valid": Command("scores.run_classifier_valid", "DATA CFG [WEIGHTS]"),
    "yolo test": Command("images.detect_images", "CFG [WEIGHTS] [IMAGE...]", _YOLO_DEFAULTS),
    "yolo demo": Command("demo.run_demo", "CFG [WEIGHTS] [VIDEO]", _YOLO_DEFAULTS[:1]),
    "yolo train": Command("train.run_train", "CFG [WEIGHTS]"),
    "yolo valid": Command("submission.run_valid", "CFG [WEIGHTS]", (("nms", 0.5),)),
    "partial": Command("tools.run_partial", "CFG WEIGHTS OUT LAYERS"),
    "average": Command("tools.run_average", "CFG OUT IN..."),
    "denormalize": Command("tools.run_denormalize", "CFG WEIGHTS OUT"),
    "ops": Command("tools.run_ops", "CFG"),
    "speed": Command("tools.run_speed", "CFG [RUNS]"),
}


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError("a whole number")
    return int(text)


def _parse_fraction(text: str) -> float:
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE]-?[0-9]+)?", text) or float(text) > 1:
        raise ValueError("a number from 0 to 1")
    return float(text)


def _parse_device_index(text: str) -> str:
    return "cpu" if text == "-1" else str(_parse_count(text))


def _parse_device_indices(text: str) -> list[str]:
    return [_parse_device_index(part.strip()) for part in text.split(",")]


def _parse_port(text: str) -> Address | None:
    address = parse_address(text)
    if not address and text != "-1":
        raise ValueError("PORT or HOST:PORT")
    return address


_IMAGE_VERBS = "detect test"
FLAGS = {
    "i": Flag("the device's index in `darkcl devices`; -1 is the CPU", _parse_device_index),
    "gpus": Flag("several such indices, to train on: 0,1", _parse_device_indices),
    "nogpu": Flag("use the CPU"),
    "precision": Flag("auto, fp32, fp16 or int16", str.lower, "auto"),
    "thresh": Flag("the minimum score (0.25)", _parse_fraction, 0.25),
    "letter_box": Flag("keep the image's aspect ratio"),
    "dont_show": Flag("open no window"),
    "ext_output": Flag("print each box's position and size"),
    "out": Flag("test: a JSON file; valid: the files' stem", Path, None, f"{_IMAGE_VERBS} valid"),
    "save_labels": Flag("replace each image's label file", None, None, _IMAGE_VERBS),
    "t": Flag("how many classes a classifier prints", _parse_count),
    "c": Flag("the camera's index (0)", _parse_count, 0),
    "s": Flag("skip this many frames after each", _parse_count, 0),
    "out_filename": Flag("save the annotated video", Path, None, "demo"),
    "prefix": Flag("save each frame as PREFIX_00000001.jpg", str, None, "demo"),
    "json_file_output": Flag("save each frame's boxes", Path, None, "demo"),
    "json_port": Flag("stream those at [HOST:]PORT", _parse_port, None, "demo"),
    "mjpeg_port": Flag(
        "stream frames or the chart at [HOST:]PORT", _parse_port, None, "demo train"
    ),
    "dontdraw_bbox": Flag("leave the frames as they are", None, None, "demo"),
    "time_limit_sec": Flag("stop after this many seconds", _parse_count, 0, "demo"),
    "benchmark": Flag("time the first frame, again and again", None, None, "demo"),
    "benchmark_layers": Flag("print each kernel's time"),
    "map": Flag("measure mAP while training, and keep the best weights"),
    "topk": Flag("the same with a classifier's accuracy"),
    "mAP_epochs": Flag("passes over the data between measurements (4)", _parse_count),
    "clear": Flag("count iterations from 0, whatever the weights have seen"),
    "chart": Flag("an earlier chart to continue", Path, None, "train"),
    "show_imgs": Flag("save a sheet of augmented images", None, None, "train"),
    "iou_thresh": Flag("the IoU that counts as a match (0.5)", _parse_fraction, 0.5),
    "points": Flag("recalls that AP samples: 0 (all), 11 or 101", _parse_count, 0),
    "num_of_clusters": Flag("anchors to fit (5)", _parse_count, 5),
    "width": Flag("the network's width, for anchors", _parse_count),
    "height": Flag("its height", _parse_count),
    # These control Darknet's internals, or have no effect there either.
    **dict.fromkeys(["hier", "avgframes"], Flag("", str)),
    **dict.fromkeys(["show", "dontuse_opencv", "cuda_debug_sync", "verbose", "trace"], Flag("")),
}
_MIN_SUGGESTION_SIMILARITY = 0.7
_SYNONYMS = {"threshold": "thresh", "noshow": "dont_show", "camera": "c", "top": "t"}
_DASHLESS_FLAGS = {"dontshow", "noshow", "extoutput", "savelabels", "letterbox", "map", "clear"}
_SUFFIXES = {
    "data": re.compile(r"\.(data|names)$", re.IGNORECASE),
    "cfg": re.compile(r"\.cfg$", re.IGNORECASE),
    "weights": re.compile(r"\.(weights|backup|conv(\.[0-9]+)?)$", re.IGNORECASE),
}


def parse_arguments(words: Sequence[str]) -> Namespace:
    """Return the flags, and `command`, `data`, `cfg`, `weights` and the `rest` of the words."""
    flag_values, words = _extract_flags(words)
    name = _find_command(words)
    command, verb = COMMANDS[name], name.split()[-1]
    for flag in flag_values:
        if FLAGS[flag].verbs and verb not in FLAGS[flag].verbs.split():
            logging.getLogger("darkcl").warning("-%s has no effect on `%s`.", flag, name)
    values = {flag: FLAGS[flag].default for flag in FLAGS} | {"nms": 0.45}
    values |= dict(command.defaults) | flag_values | _assign_files(name, words[len(name.split()) :])
    return Namespace(command=name, **values)


def format_help() -> str:
    commands = [f"  darknet {name} {command.files}" for name, command in COMMANDS.items()]
    flags = [
        f"  {f'-{name} X' if flag.parse_value else f'-{name}':<21} {flag.help}"
        for name, flag in FLAGS.items()
        if flag.help
    ]
    summary = "Darknet's commands, run by darkcl. With no IMAGE, paths are read from stdin."
    return "\n".join([summary, "", "usage:", *commands, "", "flags, in any position:", *flags])


def _normalize_word(word: str) -> str:
    """Ignore case, dashes and underscores, in which the forks' spellings differ."""
    return re.sub("[-_]", "", word).lower()


def _extract_flags(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    spellings = {_normalize_word(name): name for name in FLAGS} | _SYNONYMS
    flag_values: dict[str, Any] = {}
    positional_words: list[str] = []
    remaining = iter(words)
    for word in remaining:
        is_dashless_flag = len(positional_words) > 1 and _normalize_word(word) in _DASHLESS_FLAGS
        if not (word.startswith("-") or is_dashless_flag):
            positional_words.append(word)
            continue
        typed, has_value, value = word.partition("=")
        if (name := spellings.get(_normalize_word(typed))) is None:
            raise UsageError(
                f"there is no flag {typed}; {_suggest_name(typed, (f'-{n}' for n in FLAGS))}"
            )
        if (parse_value := FLAGS[name].parse_value) is None:
            if has_value:
                raise UsageError(f"{typed} takes no value")
            flag_values[name] = True
            continue
        value = value if has_value else next(remaining, "")
        if not value or (value.startswith("-") and _normalize_word(value) in spellings):
            raise UsageError(f"{typed} needs a value")
        try:
            flag_values.setdefault(name, parse_value(value))
        except ValueError as error:
            raise UsageError(f"{typed} takes {error}, not {value!r}") from None
    return flag_values, positional_words


def _find_command(words: Sequence[str]) -> str:
    for name in COMMANDS:
        parts = name.split()
        if list(map(_normalize_word, parts)) == list(map(_normalize_word, words[: len(parts)])):
            return name
    typed = " ".join(words[:2])
    raise UsageError(f"there is no command `darknet {typed}`; {_suggest_name(typed, COMMANDS)}")


def _suggest_name(typed: str, valid: Iterable[str]) -> str:
    match = find_closest_match(typed, valid, _MIN_SUGGESTION_SIMILARITY)
    return f"did you mean `{match}`?" if match else "see `darknet --help`"


def _assign_files(name: str, words: list[str]) -> dict[str, Any]:
    usage = COMMANDS[name].files
    slots = [slot for slot in _SUFFIXES if slot.upper() in usage]
    files: dict[str, Any] = dict.fromkeys(_SUFFIXES)
    too_few = len(words) < sum(not part.startswith("[") for part in usage.split())
    if "OUT" not in usage:  # An output has the suffix of an input.
        for slot in slots:
            if word := next(filter(_SUFFIXES[slot].search, words), None):
                files[slot] = Path(words.pop(words.index(word)))
    for slot in (slot for slot in slots if not files[slot]):
        if words and not (slot == "weights" and _is_media(words[0])):
            files[slot] = Path(words.pop(0))
    too_few |= any(not files[slot] and slot.upper() in usage.split() for slot in slots)
    if too_few or (len(words) > len(usage.split()) - len(slots) and "..." not in usage):
        raise UsageError(f"usage: darknet {name} {usage}")
    return files | {"rest": words}


def _is_media(word: str) -> bool:
    from darkcl.media.sources import MEDIA_SUFFIXES  # deferred, as it loads Pillow

    return Path(word).suffix.lower() in MEDIA_SUFFIXES or "://" in word
