"""Write small ONNX files, and run them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

INPUT_NAME = "images"
_IR_VERSION = 10
# The opset from which each operator takes this list as an input instead of an attribute.
_LIST_INPUTS = {
    "Split": ("split", 13),
    "Squeeze": ("axes", 13),
    "Unsqueeze": ("axes", 13),
    "ReduceSum": ("axes", 13),
    "ReduceMax": ("axes", 18),
    "ReduceMean": ("axes", 18),
    "ReduceL2": ("axes", 18),
}


class GraphWriter:
    """Collects nodes. An operand is a value's name, a list of integers, or floats.

    `batch_size` None is a dynamic batch. `input_shape` is (channels, height, width).
    """

    def __init__(self, input_shape, *, batch_size=1, opset=17, seed=0):
        self.input_shape, self.batch_size, self.opset = input_shape, batch_size, opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def add_node(self, op_type, *operands, output_count=1, **attributes):
        list_name, first_opset = _LIST_INPUTS.get(op_type, (None, 0))
        if list_name in attributes and self.opset >= first_opset:
            operands = *operands, list(attributes.pop(list_name))
        name = f"{op_type}_{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(output_count)]
        inputs = [self._convert_operand(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs if output_count > 1 else outputs[0]

    def add_conv(self, x, filter_count, size=1, *, stride=1, groups=1, gain=1.0, **attributes):
        channel_count = self.get_shape(x)[1] // groups
        weights = self.sample_floats(filter_count, channel_count, size, size)
        weights *= gain / np.sqrt(channel_count * size * size)
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [size // 2] * 4)
        bias = self.sample_floats(filter_count) / 4
        return self.add_node(
            "Conv", x, weights, bias, strides=[stride] * 2, group=groups, **attributes
        )

    def add_reshape(self, x, *sizes):
        """Reshape to (batch, *sizes), with the batch size spelled as an exporter would."""
        if self.batch_size:
            return self.add_node("Reshape", x, [self.batch_size, *sizes])
        batch_size = self.add_node("Gather", self.add_node("Shape", INPUT_NAME), [0])
        return self.add_node("Reshape", x, self.add_node("Concat", batch_size, list(sizes), axis=0))

    def add_slice(self, x, start, end, axis, step=1):
        return self.add_node("Slice", x, [start], [end], [axis], [step])

    def add_split(self, x, sizes, axis):
        return self.add_node("Split", x, split=sizes, axis=axis, output_count=len(sizes))

    def sample_floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def generate_input(self):
        return self.sample_floats(self.batch_size or 2, *self.input_shape)

    def get_shape(self, x):
        """Return a value's shape, with one image if the batch is dynamic."""
        if x == INPUT_NAME:
            return self.batch_size or 1, *self.input_shape
        x_input = np.zeros(self.get_shape(INPUT_NAME), np.float32)
        return run_onnx_runtime(self.build_model([x]), x_input)[0].shape

    def build_model(self, outputs, metadata=None, *, has_dynamic_size=False):
        channels, *sides = self.input_shape
        shape = self.batch_size or "batch", channels, *(("h", "w") if has_dynamic_size else sides)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata or {})
        return model

    def save_model(self, path, outputs, metadata=None, **options):
        onnx.save(self.build_model(outputs, metadata, **options), path)
        return path

    def _convert_operand(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def run_onnx_runtime(model, x):
    """`model` is a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return session.run(None, {session.get_inputs()[0].name: x})
