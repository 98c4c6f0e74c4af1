"""The types of layer whose kernels rank differently, and a representative of each."""

from collections.abc import Mapping
from typing import NamedTuple

from darkcl.compiler.candidates import Problem
from darkcl.device.calibration import Operation
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.problem import ConvProblem, Filters
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView

DENSE, POINTWISE, FIRST, DEPTHWISE = "dense", "pointwise", "first", "depthwise"

_MAX_FIRST_LAYER_CHANNELS = 4
# A representative layer must fill the GPU, and last much longer than a launch.
_SIDE_FACTORS = 1, 2, 4
_MAX_DENSE_LAYER_SECONDS = 5e-4  # at the peak float32 rate


class LayerShape(NamedTuple):
    """A convolution of one square image, padded by half the kernel."""

    side: int
    channel_count: int
    filter_count: int
    kernel_size: int
    groups: int = 1
    stride: int = 1

    def make_problem(
        self, operation: Operation, capabilities: Capabilities, *, half: bool
    ) -> Problem:
        """The problem has no data: `compiler.verification` supplies random values."""
        vector_size, side, size = capabilities.vector_size, self.side, self.kernel_size
        is_first_layer = self.channel_count <= _MAX_FIRST_LAYER_CHANNELS
        source_vector_size = _MAX_FIRST_LAYER_CHANNELS if is_first_layer else vector_size
        source = TensorView.create_dense(
            1, side, side, self.channel_count, vector_size=source_vector_size, half=half
        )
        output_side = (side - 1) // self.stride + 1
        output = TensorView.create_dense(
            1, output_side, output_side, self.filter_count, vector_size=vector_size, half=half
        )
        values = BufferSlice(Storage(0))
        window = (size, size), (self.stride, self.stride), (size // 2, size // 2)
        if operation == "weight gradient":
            return WeightGradientProblem(source, output, values, *window, groups=self.groups)
        filter_shape = self.filter_count, self.channel_count // self.groups, size, size
        filters = Filters.from_dense(values, filter_shape, self.groups)
        return ConvProblem(source, output, filters, *window, groups=self.groups)


# The sizes are those for the slowest GPUs.
REPRESENTATIVE_LAYERS = {
    DENSE: LayerShape(side=26, channel_count=128, filter_count=256, kernel_size=3),
    POINTWISE: LayerShape(side=52, channel_count=128, filter_count=128, kernel_size=1),
    FIRST: LayerShape(side=128, channel_count=3, filter_count=32, kernel_size=3),
    DEPTHWISE: LayerShape(side=52, channel_count=96, filter_count=96, kernel_size=3, groups=96),
}


def get_layer_type(problem: Problem) -> str:
    if problem.is_depthwise:
        return DEPTHWISE
    if problem.source.channels <= _MAX_FIRST_LAYER_CHANNELS:
        return FIRST
    return POINTWISE if problem.tap_count == 1 else DENSE


def scale_layers(
    layers: Mapping[str, LayerShape], multiply_adds_per_second: float
) -> dict[str, LayerShape]:
    """Enlarge the layers' images for a fast GPU."""
    dense = layers[DENSE]
    pixel_work = dense.channel_count * dense.filter_count * dense.kernel_size**2
    max_pixel_count = _MAX_DENSE_LAYER_SECONDS * multiply_adds_per_second / pixel_work
    factor = max((f for f in _SIDE_FACTORS if (f * dense.side) ** 2 <= max_pixel_count), default=1)
    return {name: layer._replace(side=factor * layer.side) for name, layer in layers.items()}
