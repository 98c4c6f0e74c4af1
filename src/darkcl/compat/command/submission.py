"""`detector valid` and `yolo valid`, which write a benchmark's result files."""

import logging
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from darkcl.compat.command.inputs import (
    find_output_directory,
    load_model,
    open_dataset_argument,
    read_data_keys,
    validate_model_type,
)
from darkcl.console import open_progress_bar, print_message
from darkcl.errors import FormatError
from darkcl.evaluation.submission import (
    VOC_PIXEL_ORIGIN,
    ImageResult,
    detect_images,
    format_bdd_records,
    format_coco_records,
    write_imagenet_file,
    write_kitti_files,
    write_voc_files,
)
from darkcl.frontends.darknet.tree import read_class_map
from darkcl.outputs.validation import validate_output_paths
from darkcl.reports.detections import open_json_array_file

log = logging.getLogger("darkcl")

# By the value of `eval` in the .data file.
_DEFAULT_PREFIXES = {
    "voc": "comp4_det_test_",
    "coco": "coco_results",
    "imagenet": "imagenet-detection",
    "bdd": "bdd_results",
    "kitti": "kitti_results",
}


def run_valid(args: Namespace) -> int:
    keys, source = read_data_keys(args), open_dataset_argument(args)
    benchmark = keys.get_choice("eval", "voc", _DEFAULT_PREFIXES)
    listing = source.list_images("valid") or source.list_images("train")
    if not listing:
        raise FormatError(f"{source.path} names no valid images")
    for error in listing.errors:
        log.warning("%s; skipped", error)
    model = load_model(args, keys)
    validate_model_type(args, model.session.graph)
    class_ids: Sequence[int] = range(len(model.names))
    if map_path := keys.find_file("map"):
        class_ids = read_class_map(map_path, len(class_ids))
    names, image_paths = [model.names[class_id] for class_id in class_ids], listing.paths
    prefix = str(
        find_output_directory(keys, "results") / (args.out or _DEFAULT_PREFIXES[benchmark])
    )
    input_paths = [*model.input_paths, *source.find_split_paths("valid")]
    start_time, result_count = time.perf_counter(), 0

    def generate_results() -> Iterator[ImageResult]:
        nonlocal result_count
        with open_progress_bar(len(image_paths), "image") as bar:
            for result in detect_images(
                model,
                image_paths,
                class_ids=class_ids,
                nms_iou_threshold=args.nms,
                letterbox=bool(args.letter_box),
                pixel_origin=VOC_PIXEL_ORIGIN if benchmark == "voc" else 0,
            ):
                yield result
                result_count += 1
                bar.update()

    results = generate_results()
    match benchmark:
        case "voc":
            write_voc_files(prefix, results, image_paths, names, input_paths)
        case "imagenet":
            write_imagenet_file(Path(f"{prefix}.txt"), results, input_paths)
        case "kitti":
            write_kitti_files(Path(prefix, "data"), results, image_paths, names)
        case "coco":
            _write_json(prefix, format_coco_records(results, image_paths, names), input_paths)
        case "bdd":
            _write_json(prefix, format_bdd_records(results, image_paths, names), input_paths)
    print_message(f"Total Detection Time: {time.perf_counter() - start_time:f} Seconds")
    return 1 if listing.errors or result_count < len(image_paths) else 0


def _write_json(prefix: str, records: Iterable[str], input_paths: Sequence[Path]) -> None:
    path = Path(f"{prefix}.json")
    validate_output_paths([path], input_paths)
    with open_json_array_file(path) as file:
        for record in records:
            file.append_record(record)
        file.close()  # creates the file even if there is no record
