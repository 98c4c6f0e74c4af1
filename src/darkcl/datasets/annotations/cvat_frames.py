"""Pair the frame numbers of a CVAT file for video with the extracted images."""

import re
from pathlib import Path

from darkcl.datasets.annotations.image_lookup import ImageLocator
from darkcl.datasets.annotations.records import AnnotatedImage, parse_number, parse_size
from darkcl.datasets.annotations.xml_file import XmlElement
from darkcl.errors import FormatError

_FRAME_NUMBER = re.compile(r"([0-9]{1,18})\.\w+$")
_FRAME_STEP = re.compile(r"step\s*=\s*([1-9][0-9]{0,8})")
_MAX_FRAME_NUMBER = 10**18


def list_frames(path: Path, root: XmlElement) -> dict[int, AnnotatedImage]:
    """Return the existing images of the annotated frame range by frame number, without boxes."""
    tasks = root.find_elements("meta//task") or root.find_elements("meta/job")
    if len(tasks) > 1:
        raise FormatError(
            f"{path} has the tracks of {len(tasks)} tasks, and does not name their frames; "
            "export the project as `CVAT for images`"
        )
    task = tasks[0] if tasks else XmlElement("task")
    try:
        frame_range = _parse_frame_range(task)
        size = parse_size(*(root.get_text(f"meta//original_size/{k}") for k in ("width", "height")))
    except FormatError as error:
        raise FormatError(f"{path}: in <meta>, {error}") from None
    index = ImageLocator(path).find_frame_directory(task.get_text("subset") or "")
    if not index:
        raise FormatError(
            f"{path} annotates a video, and no frames are beside it. Export it with `Save images`, "
            "or extract the frames to images/frame_000000.png and so on"
        )
    names = index.image_names
    numbers = {name: int(match[1]) for name in names if (match := _FRAME_NUMBER.search(name))}
    if len(names) == len(frame_range):
        # Every frame has an image, so the numbering may have any origin. CVAT sorts the files of
        # an image task as text.
        if task.get_text("mode") != "annotation":
            names = sorted(names, key=lambda name: numbers.get(name, 0))
        names_by_frame = dict(zip(frame_range, names, strict=True))
    else:
        names_by_frame = {number: name for name, number in numbers.items()}
        # FFmpeg numbers from 1 by default, which would shift every box by a frame.
        is_one_based = (
            min(names_by_frame, default=0) == 1 and max(names_by_frame) >= frame_range.stop
        )
        if len(names_by_frame) != len(names) or is_one_based:
            raise FormatError(
                f"{path}: cannot pair its frames with the {len(names)} images in "
                f"{index.directory}; name each by its frame number, starting at frame_000000"
            )
    return {
        frame: AnnotatedImage(name, f"{path}: frame {frame}", size, path=index.directory / name)
        for frame, name in sorted(names_by_frame.items())
        if frame in frame_range
    }


def _parse_frame_range(task: XmlElement) -> range:
    def parse_field(key: str, default: int) -> int:
        value = int(parse_number(task.get_text(key) or default, f"<{key}>"))
        return min(max(value, 0), _MAX_FRAME_NUMBER)

    step_match = _FRAME_STEP.search(task.get_text("frame_filter") or "")
    start, step = parse_field("start_frame", 0), int(step_match[1]) if step_match else 1
    frame_count = parse_field("size", 0) or _MAX_FRAME_NUMBER
    return range(start, parse_field("stop_frame", start + (frame_count - 1) * step) + 1, step)
