"""Write the same labels as COCO JSON, Pascal VOC XML and CVAT XML.

`labels` maps an image's file name to its boxes, each (class name, left, top, right, bottom).
"""

import json
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from PIL import Image
from support.toy_models import GREEN, RED, render_patches

SIZE = (160, 96)
# What the patch detector finds in the images of `write_images`.
BOXES = [("red", 40, 48, 80, 72), ("green", 120, 0, 160, 24), ("green", 0, 0, 40, 24)]


def make_labels(image_count=2, boxes=BOXES):
    return {f"{index}.png": boxes for index in range(image_count)}


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return Path(path)


def write_images(directory, file_names):
    image = Image.fromarray(render_patches({(1, 2): RED, (3, 0): GREEN, (0, 0): GREEN}, *SIZE))
    for name in file_names:
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path(directory, name))


def make_coco(labels, category_ids=None, prefix="", size=SIZE):
    category_ids = category_ids or {"green": 3, "red": 17}
    return {
        "images": [
            {"id": index, "file_name": prefix + name, "width": size[0], "height": size[1]}
            for index, name in enumerate(labels)
        ],
        "annotations": [
            {"image_id": index, "category_id": category_ids[name], "bbox": [x, y, r - x, b - y]}
            for index, boxes in enumerate(labels.values())
            for name, x, y, r, b in boxes
        ],
        "categories": [{"id": value, "name": name} for name, value in category_ids.items()],
    }


def write_coco(path, labels, **options):
    return write_file(path, json.dumps(make_coco(labels, **options)))


def format_voc_object(box, children=""):
    name, left, top, right, bottom = box
    return (
        f"<object>{children}<name>{escape(name)}</name><bndbox><xmin>{left + 1}</xmin>"
        f"<ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
    )


def format_voc(objects, file_name="stale.jpg", size=SIZE):
    """Return a VOC file whose first object is on line 2."""
    header = (
        f"<annotation><filename>{file_name}</filename><path>C:\\old\\{file_name}</path>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    )
    return "\n".join([header, *objects, "</annotation>"])


def write_voc(directory, labels):
    for name, boxes in labels.items():
        path = Path(directory, name).with_suffix(".xml")
        write_file(path, format_voc(map(format_voc_object, boxes)))


def format_cvat_box(box, attributes=""):
    name, left, top, right, bottom = box
    corners = f'xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}"'
    return f"<box label={quoteattr(name)} {corners} {attributes}/>"


def format_cvat_image(name, shapes, subset=""):
    size = f'width="{SIZE[0]}" height="{SIZE[1]}"'
    return f'<image name="{name}" subset="{subset}" {size}>{"".join(shapes)}</image>'


def format_cvat(elements, names=("green", "red"), task_fields=""):
    """Return a CVAT file whose first element is on line 2."""
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in names)
    meta = f"<meta><task>{task_fields}<labels>{labels}</labels></task></meta>"
    return "\n".join([f"<annotations><version>1.1</version>{meta}", *elements, "</annotations>"])


def write_cvat(path, labels, **options):
    images = [format_cvat_image(name, map(format_cvat_box, b)) for name, b in labels.items()]
    return write_file(path, format_cvat(images, **options))


def write_cvat_video(path, labels, **options):
    tracks = [
        f"<track label={quoteattr(box[0])}>"
        + format_cvat_box(box, f'frame="{frame}" outside="0"')
        + format_cvat_box(box, f'frame="{frame + 1}" outside="1"')
        + "</track>"
        for frame, boxes in enumerate(labels.values())
        for box in boxes
    ]
    return write_file(path, format_cvat(tracks, **options))


def list_boxes(dataset, split="train", digits=2):
    """Return the loaded boxes in the form of `labels`."""
    samples, labels = dataset.splits[split], {}
    for index, path in enumerate(samples.paths):
        width, height = samples.sizes[index].tolist()
        labels[path.name] = []
        for class_id, x, y, w, h in samples.get_ground_truth(index).tolist():
            xs, ys = (x - w / 2, x + w / 2), (y - h / 2, y + h / 2)
            edges = xs[0] * width, ys[0] * height, xs[1] * width, ys[1] * height
            rounded = (round(edge, digits) for edge in edges)
            labels[path.name].append((dataset.names[int(class_id)], *rounded))
    return labels
