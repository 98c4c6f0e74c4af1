"""`darkcl export`: write a model as an ONNX file. This needs no device."""

import argparse
from pathlib import Path

from darkcl.cli.options import add_model_options
from darkcl.console import print_result
from darkcl.errors import UsageError
from darkcl.outputs.single import save_named_file, save_result_file
from darkcl.outputs.validation import validate_output_paths
from darkcl.zoo.loading import load_darknet_definition


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        default=Path(),
        help="a file, or a directory for NAME.onnx (default: the working directory)",
    )
    parser.add_argument(
        "--boxes",
        action="store_true",
        help="give one output of decoded boxes, before NMS (default: each head's raw input)",
    )
    parser.add_argument(
        "--batch", type=int, metavar="N", help="fix the number of images (default: any)"
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    # Importing onnx is slow, and `--help` does not need it.
    from darkcl.export.onnx.model import convert_to_onnx, save_onnx

    if args.precision in ("fp16", "int16"):
        raise UsageError("exports are always fp32; leave --precision out")
    definition = load_darknet_definition(args.model, args.weights, args.names, args.size)
    files = definition.files
    is_directory = args.out.is_dir() or not args.out.suffix
    output_path = args.out / f"{files.cfg.stem}.onnx" if is_directory else args.out
    validate_output_paths([output_path], [Path(path) for path in (*files, args.names) if path])
    model = convert_to_onnx(
        definition.graph,
        definition.weights,
        decode_boxes=args.boxes,
        batch_size=args.batch,
        class_names=definition.class_names,
        letterbox=definition.letterbox,
    )
    if is_directory:
        output_context = save_result_file("export", output_path, files.cfg)
    else:
        output_context = save_named_file("export", output_path)
    with output_context as file:
        save_onnx(file.path, model)
    print_result(f"Wrote {file.path}")
    for direction, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            sizes = [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
            print_result(f"  {direction} {value.name}: {' x '.join(map(str, sizes))}")
