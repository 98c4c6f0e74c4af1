"""Read Pascal VOC XML, which has one file per image."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from darkcl.datasets.annotations.records import (
    AnnotatedBox,
    AnnotatedImage,
    Annotations,
    BoxKind,
    parse_class_name,
    parse_flag,
    parse_number,
    parse_size,
)
from darkcl.datasets.annotations.shapes import EMPTY_BOUNDS, compute_box_bounds
from darkcl.datasets.annotations.xml_file import XmlElement, read_root_tag, read_xml
from darkcl.errors import FormatError

ROOT_TAG = "annotation"


def is_voc_file(path: Path) -> bool:
    return read_root_tag(path) == ROOT_TAG


def read_voc_files(
    image_paths: Sequence[Path], xml_paths: Mapping[Path, Path], unpaired_xml_paths: Sequence[Path]
) -> Annotations:
    """Read the VOC files of a split.

    Args:
        xml_paths: By image, the file with the same stem. Its <filename> is often stale, and is
            not used.
        unpaired_xml_paths: Other files. Each annotates the remaining image that <filename> names.
    """
    annotations = Annotations(is_voc=True)
    remaining_images: dict[str, list[Path]] = {}
    for image_path in image_paths:
        if image_path not in xml_paths:
            remaining_images.setdefault(image_path.name, []).append(image_path)
        elif image := _read_file(xml_paths[image_path], annotations):
            image.path = image_path
    for xml_path in unpaired_xml_paths:
        image = _read_file(xml_path, annotations)
        if image and len(remaining_images.get(image.name, ())) == 1:
            image.path = remaining_images.pop(image.name)[0]
    return annotations


def _read_file(path: Path, annotations: Annotations) -> AnnotatedImage | None:
    """Add the file's image or its errors to `annotations`, and return the image."""
    annotations.paths.append(path)
    try:
        root = read_xml(path)
        if root.tag != ROOT_TAG:
            raise FormatError(
                f"{path} is not Pascal VOC XML: its root is <{root.tag}>, not <{ROOT_TAG}>"
            )
    except FormatError as error:
        annotations.errors.append(str(error))
        return None
    image = AnnotatedImage(
        PureWindowsPath(root.get_text("filename") or path.stem).name, str(path), None
    )
    annotations.images.append(image)
    with annotations.collect_error(str(path)):
        image.recorded_size = parse_size(root.get_text("size/width"), root.get_text("size/height"))
    for element in root.find_elements("object"):
        with annotations.collect_error(element.location):
            image.boxes.append(_parse_object(element))
    return image


def _parse_object(element: XmlElement) -> AnnotatedBox:
    """Read only the object's own children, since each <part> has a name and a box too."""
    name = parse_class_name(element.get_text("name"), "<name>")
    left, top, right, bottom = (
        parse_number(element.get_text(f"bndbox/{key}"), f"<{key}> of <bndbox>")
        for key in ("xmin", "ymin", "xmax", "ymax")
    )
    if left > right or top > bottom:
        raise FormatError(
            f"<bndbox> has a minimum above its maximum: x {left:g} to {right:g}, "
            f"y {top:g} to {bottom:g}"
        )
    rotation = element.get_text("attributes/attribute[name='rotation']/value")  # from CVAT
    bounds = compute_box_bounds(
        (_convert_minimum(left), _convert_minimum(top), right, bottom),
        parse_number(rotation or 0, "rotation"),
    )
    if left == right and top == bottom:  # a stray click in the labeling tool
        bounds = EMPTY_BOUNDS
    is_difficult = parse_flag(element.get_text("difficult"), "<difficult>")
    kind = BoxKind.DIFFICULT if is_difficult else BoxKind.OBJECT
    return AnnotatedBox(name, bounds, element.location, kind)


def _convert_minimum(pixel: float) -> float:
    """Return the leading edge of a 1-based pixel. Many tools write 0 at the image's edge."""
    return max(pixel - 1, min(pixel, 0))
