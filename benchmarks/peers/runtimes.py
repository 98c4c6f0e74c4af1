"""Load each runtime of the inference benchmark, with its fastest settings.

A runtime has one timed call for each scope that it supports:

    device  the input is on the device, and the heads stay there
    host    from a float32 NCHW array on the host to the raw heads on the host
    frame   from RGB bytes of the network's size to decoded boxes above 0.25, before NMS

Each peer is imported by its loader, because it is optional and belongs in one worker process.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import darkcl
from darkcl.zoo.loading import load_darknet_definition

SCOPES = "device", "host", "frame"
SCORE_THRESHOLD = 0.25
CUDA_GRAPH_WARM_UP_COUNT = 3


class LoadedRuntime(NamedTuple):
    """The timed calls by scope, and the raw NCHW input of the last head, for verification."""

    calls: dict[str, Callable[[], object]]
    last_head: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A detector's cfg, with .weights and .onnx files of the same stem, or only an .onnx file.

    Shapes are CHW.
    """

    model_path: Path
    batch_size: int
    input_shape: tuple[int, ...]
    last_head_shape: tuple[int, ...]
    class_count: int

    @property
    def is_onnx(self) -> bool:
        return self.model_path.suffix == ".onnx"

    @property
    def weights_path(self) -> Path:
        return self.model_path.with_suffix(".weights")

    @property
    def onnx_path(self) -> Path:
        return self.model_path.with_suffix(".onnx")

    def get_log_path(self, pid: int) -> Path:
        return self.model_path.with_suffix(f".{pid}.log")

    def generate_batch(self) -> np.ndarray:
        """Return a float32 NCHW array, which is the same in every process."""
        return np.random.default_rng(0).random((self.batch_size, *self.input_shape), np.float32)

    def generate_frame(self) -> np.ndarray:
        """Return the batch's first image as a uint8 HWC array."""
        return np.ascontiguousarray(self.generate_batch()[0].transpose(1, 2, 0) * 255, np.uint8)


def load_darkcl(workload: Workload, device: str, precision: str) -> LoadedRuntime:
    os.environ.pop("DARKCL_FAMILY", None)  # Measure the default algorithms.
    model = darkcl.load(workload.model_path, device=device, precision=precision)
    batch, frame = workload.generate_batch(), workload.generate_frame()
    calls = {}
    if workload.batch_size == 1:
        calls["host"] = lambda: model.forward(batch)
    if workload.batch_size == 1 and model.graph.is_detector:
        calls["frame"] = lambda: model.candidates(frame, SCORE_THRESHOLD)
    if device == "cpu":
        return LoadedRuntime(calls, model.forward(batch)[-1].copy())
    # The public API has no call without transfers.
    executable = model.session.get_executable(workload.batch_size)
    calls["device"] = executable.body.run_and_wait
    executable.array_input.write_input(batch)
    executable.body.enqueue_kernels()
    return LoadedRuntime(calls, executable.workspace.read_tensor(executable.outputs[-1]))


def load_pytorch(workload: Workload) -> LoadedRuntime:
    import torch

    from peers.torch_network import TorchNetwork

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    tensor_options = {"device": "cuda", "dtype": torch.half, "memory_format": torch.channels_last}
    definition = load_darknet_definition(workload.model_path)
    network = TorchNetwork(definition.graph, definition.weights).eval().to(**tensor_options)
    batch = torch.from_numpy(workload.generate_batch()).to(**tensor_options)
    for _ in range(CUDA_GRAPH_WARM_UP_COUNT):
        network(batch)
    cuda_graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(cuda_graph):
        heads = network(batch)

    # The default argument keeps alive the tensors that the CUDA graph reads.
    def replay_graph(references: object = (network, batch)) -> None:
        cuda_graph.replay()
        torch.cuda.synchronize()

    replay_graph()
    return LoadedRuntime({"device": replay_graph}, heads[-1].float().cpu().numpy())


def load_onnxruntime(workload: Workload) -> LoadedRuntime:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(workload.onnx_path, options, ["CPUExecutionProvider"])
    [input_info] = session.get_inputs()
    dtype = np.float16 if input_info.type == "tensor(float16)" else np.float32
    inputs = {input_info.name: workload.generate_batch().astype(dtype)}

    def run_inference() -> list[np.ndarray]:
        return session.run(None, inputs)

    return LoadedRuntime({"host": run_inference}, run_inference()[-1])


def load_openvino(workload: Workload, precision: str | None) -> LoadedRuntime:
    import openvino

    config = {"PERFORMANCE_HINT": "LATENCY"}
    if precision:
        config["INFERENCE_PRECISION_HINT"] = precision
    request = openvino.compile_model(str(workload.onnx_path), "CPU", config).create_infer_request()
    batch = workload.generate_batch().astype(request.model_inputs[0].element_type.to_dtype())

    def run_inference() -> tuple[np.ndarray, ...]:
        return request.infer(batch, share_inputs=True, share_outputs=True).to_tuple()

    return LoadedRuntime({"host": run_inference}, run_inference()[-1].copy())


def load_opencv(workload: Workload) -> LoadedRuntime:
    """Load the ONNX file, because OpenCV's Darknet importer would add box decoding."""
    import cv2

    network, batch = cv2.dnn.readNetFromONNX(str(workload.onnx_path)), workload.generate_batch()
    output_names = network.getUnconnectedOutLayersNames()

    def run_inference() -> tuple[np.ndarray, ...]:
        network.setInput(batch)
        return network.forward(output_names)

    last_head = next(head for head in run_inference() if head.shape[1:] == workload.last_head_shape)
    return LoadedRuntime({"host": run_inference}, last_head)


class _DarknetImage(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int) for name in "whc"), ("data", ctypes.c_void_p))


def load_darknet(
    workload: Workload, build_directory: Path, use_cuda_graph: bool = False
) -> LoadedRuntime:
    """Load libdarknet.so. Its time includes the logistic function on its heads."""
    with workload.get_log_path(os.getpid()).open("wb") as log_file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log_file.fileno(), stream.fileno())
    library = ctypes.CDLL(str(build_directory.resolve() / "libdarknet.so"))
    library.load_network_custom.restype = library.get_network_boxes.restype = ctypes.c_void_p
    library.network_predict_ptr.restype = ctypes.POINTER(ctypes.c_float)
    cfg_path = workload.model_path
    if use_cuda_graph:
        cfg_text = cfg_path.read_text().replace("[net]", "[net]\nuse_cuda_graph=1", 1)
        cfg_path = cfg_path.with_suffix(f".{os.getpid()}.cfg")
        cfg_path.write_text(cfg_text)
    model_paths = os.fsencode(cfg_path), os.fsencode(workload.weights_path)
    network = ctypes.c_void_p(library.load_network_custom(*model_paths, 0, workload.batch_size))

    batch, frame = workload.generate_batch(), workload.generate_frame()
    channel_count, height, width = workload.input_shape
    frame_planes = np.empty_like(batch)
    image = _DarknetImage(width, height, channel_count, frame_planes.ctypes.data)

    def run_inference(planes: np.ndarray = batch) -> object:
        return library.network_predict_ptr(network, ctypes.c_void_p(planes.ctypes.data))

    def detect_boxes() -> None:
        library.copy_image_from_bytes(image, ctypes.c_void_p(frame.ctypes.data))
        run_inference(frame_planes)
        box_count, threshold = ctypes.c_int(), ctypes.c_float(SCORE_THRESHOLD)
        # The parameters after the size are thresh, hier, map, relative, num and letter.
        detections = library.get_network_boxes(
            network, width, height, threshold, threshold, None, 1, ctypes.byref(box_count), 0
        )
        library.free_detections(ctypes.c_void_p(detections), box_count)

    output_shape = workload.batch_size, *workload.last_head_shape
    last_head = np.ctypeslib.as_array(run_inference(), output_shape).copy()
    return LoadedRuntime({"host": run_inference, "frame": detect_boxes}, last_head)
