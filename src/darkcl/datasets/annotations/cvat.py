"""Read CVAT XML 1.1, for images and for video."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from darkcl.datasets.annotations import shapes, voc
from darkcl.datasets.annotations.cvat_frames import list_frames
from darkcl.datasets.annotations.image_lookup import ImageLocator
from darkcl.datasets.annotations.records import (
    AnnotatedBox,
    AnnotatedImage,
    Annotations,
    parse_class_name,
    parse_flag,
    parse_number,
    parse_size,
)
from darkcl.datasets.annotations.xml_file import XmlElement, read_xml
from darkcl.errors import FormatError

ROOT_TAG = "annotations"

_SHAPES_WITHOUT_AREA = ("points", "polyline", "cuboid", "skeleton")
_SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")


class _Keyframe(NamedTuple):
    box: AnnotatedBox
    is_outside: bool


def read_cvat(path: Path) -> Annotations:
    """Read a CVAT file, and find its images. Errors in single elements are collected."""
    root = _read_root(path)
    annotations = Annotations([path], _list_class_names(root))
    image_elements, tracks = root.find_elements("image"), root.find_elements("track")
    if image_elements:
        images_by_frame = _parse_images(image_elements, annotations)
        ImageLocator(path).locate_images(annotations.images)
    else:
        images_by_frame = list_frames(path, root)
        annotations.images = list(images_by_frame.values())
    frames = sorted(images_by_frame)
    for track in tracks:
        for frame, box in _generate_track_boxes(track, frames, annotations):
            if frame not in images_by_frame:
                images_by_frame[frame] = AnnotatedImage(f"frame_{frame:06}", box.location, None)
                annotations.images.append(images_by_frame[frame])  # reported as missing
            images_by_frame[frame].boxes.append(box)
    return annotations


def read_subset_names(path: Path) -> set[str]:
    """Return the subsets of the images in a CVAT file. Only a project's export has several."""
    return {image.get("subset", "") for image in _read_root(path).find_elements("image")}


def _read_root(path: Path) -> XmlElement:
    root = read_xml(path)
    if root.tag == voc.ROOT_TAG:
        raise FormatError(f"{path} is the Pascal VOC file of one image; name its directory instead")
    if root.tag != ROOT_TAG:
        raise FormatError(f"{path} is not CVAT XML: its root is <{root.tag}>, not <{ROOT_TAG}>")
    return root


def _list_class_names(root: XmlElement) -> list[str]:
    """Return the labels that may have a box. A label with a parent is a skeleton's point."""
    return [
        parse_class_name(label.get_text("name"), f"{label.location}: the label's <name>")
        for label in root.find_elements("meta/*/labels/label")
        if label.get_text("type") not in ("tag", *_SHAPES_WITHOUT_AREA)
        and not label.get_text("parent")
    ]


def _parse_images(
    elements: Sequence[XmlElement], annotations: Annotations
) -> dict[int, AnnotatedImage]:
    """Add the images to `annotations`, and return them by frame number."""
    images_by_frame = {}
    for index, element in enumerate(elements):
        with annotations.collect_error(element.location):
            if not (name := element.get("name")):
                raise FormatError("<image> has no name")
            size = parse_size(element.get("width"), element.get("height"))
            image = AnnotatedImage(name, element.location, size, subset=element.get("subset", ""))
            images_by_frame[int(parse_number(element.get("id", index), "id"))] = image
            annotations.images.append(image)
            for shape in element.find_elements("*"):
                with annotations.collect_error(shape.location):
                    if box := _parse_shape(shape, shape.get("label"), annotations):
                        image.boxes.append(box)
    return images_by_frame


def _generate_track_boxes(
    track: XmlElement, frames: Sequence[int], annotations: Annotations
) -> Iterator[tuple[int, AnnotatedBox]]:
    """Yield (frame, box). CVAT writes every frame, but other tools write only the keyframes."""
    keyframes: dict[int, _Keyframe] = {}
    for shape in track.find_elements("*"):
        with annotations.collect_error(shape.location):
            if box := _parse_shape(shape, track.get("label"), annotations):
                frame = int(parse_number(shape.get("frame"), "frame"))
                keyframes[frame] = _Keyframe(box, parse_flag(shape.get("outside"), "outside"))
    yield from ((frame, box) for frame, (box, is_outside) in keyframes.items() if not is_outside)
    for start, end in pairwise(sorted(keyframes)):
        (first, is_outside), (last, _) = keyframes[start], keyframes[end]
        if is_outside:
            continue
        for frame in frames[bisect_right(frames, start) : bisect_left(frames, end)]:
            fraction = (frame - start) / (end - start)
            left, top, right, bottom = (
                a + fraction * (b - a) for a, b in zip(first.bounds, last.bounds, strict=True)
            )
            yield frame, first._replace(bounds=(left, top, right, bottom))


def _parse_shape(
    shape: XmlElement, label: str | None, annotations: Annotations
) -> AnnotatedBox | None:
    """Return the shape's enclosing box, or None for an element that has no area."""
    if shape.tag in _SHAPES_WITHOUT_AREA:
        annotations.skipped_shapes.append(shape.location)
    if shape.tag not in _SHAPES_WITH_AREA:
        return None
    return AnnotatedBox(parse_class_name(label, "label"), _parse_bounds(shape), shape.location)


def _parse_bounds(shape: XmlElement) -> shapes.Bounds:
    def parse_attributes(*keys: str) -> list[float]:
        return [parse_number(shape.get(key), key) for key in keys]

    if shape.tag == "polygon":
        values = shape.get("points", "").replace(";", " ").replace(",", " ").split()
        return shapes.compute_polygon_bounds([parse_number(value, "a point") for value in values])
    if shape.tag == "mask":
        left, top, width, height = parse_attributes("left", "top", "width", "height")
        return shapes.compute_box_bounds((left, top, left + width, top + height))
    rotation = parse_number(shape.get("rotation") or 0, "rotation")
    if shape.tag == "ellipse":
        center, radii = parse_attributes("cx", "cy"), parse_attributes("rx", "ry")
        return shapes.compute_ellipse_bounds(center, radii, rotation)
    left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
    return shapes.compute_box_bounds((left, top, right, bottom), rotation)
