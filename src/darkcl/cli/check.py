"""`darkcl check`."""

import argparse
from pathlib import Path

from darkcl.cli.dataset_options import add_data_argument, add_network_options
from darkcl.console import open_progress_bar, print_message, print_result
from darkcl.datasets.dataset import Dataset
from darkcl.datasets.validation import check_decoding
from darkcl.device.discovery import open_device
from darkcl.media.images import WRITABLE_IMAGE_SUFFIXES, write_image
from darkcl.outputs.single import save_named_file, save_result_file
from darkcl.outputs.validation import validate_output_paths
from darkcl.training.config import TrainOptions
from darkcl.training.data.preview import render_preview_grid
from darkcl.training.setup import build_setup, load_dataset_and_cfg

_MAX_NAME_COLUMN_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("darkcl-out"),
        metavar="PATH",
        help="an image file or a directory, for a grid of augmented images (default: %(default)s)",
    )
    add_network_options(parser)
    parser.add_argument("--device", help="the device that renders the grid (default: the best)")


def run(args: argparse.Namespace) -> int:
    options = TrainOptions(model=args.model, names=args.names, size=args.size, seed=args.seed)
    dataset, cfg = load_dataset_and_cfg(args.data, options)
    is_out_a_file = args.out.suffix.lower() in WRITABLE_IMAGE_SUFFIXES
    validate_output_paths([args.out] if is_out_a_file else [], dataset.iterate_files())
    _decode_images(dataset)
    errors = list(dict.fromkeys(dataset.validation.errors + dataset.validation.skipped_images))
    for error in errors:
        print_result(error)
    _print_warnings(dataset)
    _print_class_counts(dataset)
    print_result(f"{len(errors)} problems must be fixed." if errors else "No problems were found.")

    train_samples = dataset.splits.get("train")
    if train_samples and train_samples.box_counts.any():
        dataset.splits.setdefault("valid", train_samples)  # so that no image is held out
        grid = render_preview_grid(build_setup(dataset, cfg, options), open_device(args.device))
        if is_out_a_file:
            output = save_named_file("check", args.out)
        else:
            output = save_result_file("check", args.out / "samples.jpg", Path(args.data))
        with output as file:
            write_image(file.path, grid)
        print_message(f"Saved augmented training images as {file.path}")
    return 1 if errors else 0


def _decode_images(dataset: Dataset) -> None:
    """Add the images that cannot be decoded to the data set's report."""
    paths = list(dict.fromkeys(path for split in dataset.splits.values() for path in split.paths))
    with open_progress_bar(len(paths), "image", "Decoding") as bar:
        for error in check_decoding(paths):
            if error:
                dataset.validation.skipped_images.append(error)
            bar.update()


def _print_warnings(dataset: Dataset) -> None:
    report, splits = dataset.validation, dataset.splits
    for description, occurrences in report.list_warnings():
        print_result("\n  ".join([f"{len(occurrences)} {description}:", *occurrences]))
    for location, file_count in report.label_locations.items():
        print_result(f"{file_count} label files were found {location}.")
    if len(splits) == 2 and (leaked := set(splits["train"].paths) & set(splits["valid"].paths)):
        print_result(
            f"{len(leaked)} validation images are also trained on, so scores will be too high."
        )


def _print_class_counts(dataset: Dataset) -> None:
    for split, samples in dataset.splits.items():
        line = f"{split}: {len(samples)} images"
        if dataset.is_detection:
            line += f", {(samples.box_counts == 0).sum()} of them background"
        print_result(line)
    unit = "boxes" if dataset.is_detection else "images"
    width = min(max(len("class"), *map(len, dataset.names)), _MAX_NAME_COLUMN_WIDTH)
    print_result(
        f"{'class':{width}}" + "".join(f"{f'{split} {unit}':>14}" for split in dataset.splits)
    )
    columns = [
        samples.count_boxes_per_class(len(dataset.names)) for samples in dataset.splits.values()
    ]
    for name, *counts in zip(dataset.names, *columns, strict=True):
        print_result(f"{name:{width}}" + "".join(f"{count:14}" for count in counts))
