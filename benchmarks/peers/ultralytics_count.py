"""Count a video's line crossings with Ultralytics, ByteTrack and supervision's `LineZone`.

It runs in the peers' own environment, so it imports nothing of darkcl.

    python ultralytics_count.py export MODEL.onnx NAME_openvino_model
    python ultralytics_count.py count MODEL DEVICE X1,Y1,X2,Y2 VIDEO...
"""

import os
import sys
from pathlib import Path

# No update checks, installations or telemetry, whose network timeouts would be timed too.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", CI="true")


def export_openvino(onnx_path: str, output_directory: str) -> None:
    """Write the directory that Ultralytics' own export gives, from an ONNX file of that export."""
    import onnx
    import openvino
    import yaml

    model = openvino.Core().read_model(onnx_path)
    openvino.save_model(model, Path(output_directory, "model.xml"), compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in onnx.load(onnx_path).metadata_props}
    Path(output_directory, "metadata.yaml").write_text(yaml.safe_dump(metadata))


def count_crossings(model_path: str, device: str, line: str, *video_paths: str) -> None:
    """Count as supervision's tutorial does, with the defaults of both packages, and no drawing."""
    import supervision
    from ultralytics import YOLO

    model = YOLO(model_path, task="detect")
    x1, y1, x2, y2 = map(int, line.split(","))
    for path in video_paths:
        line_zone = supervision.LineZone(supervision.Point(x1, y1), supervision.Point(x2, y2))
        for result in model.track(
            path, stream=True, tracker="bytetrack.yaml", device=device, verbose=False
        ):
            boxes = supervision.Detections.from_ultralytics(result)
            if boxes.tracker_id is not None:
                line_zone.trigger(boxes)
        print(path, line_zone.in_count + line_zone.out_count)


if __name__ == "__main__":
    {"export": export_openvino, "count": count_crossings}[sys.argv[1]](*sys.argv[2:])
