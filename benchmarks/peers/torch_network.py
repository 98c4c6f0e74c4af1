"""A darkcl graph as a PyTorch module, with batch norm either folded or trainable."""

import torch
from torch import nn
from torch.nn import functional

from darkcl.ir import ops
from darkcl.ir.graph import Graph, Node
from darkcl.ir.weights import fold_batch_norm

_ACTIVATIONS = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "logistic": nn.Sigmoid,
}


class TorchNetwork(nn.Module):
    """Maps an NCHW batch to the input tensor of each head."""

    def __init__(self, graph: Graph, weights: ops.Weights, *, fold_norm: bool = True) -> None:
        super().__init__()
        self.graph = graph
        self.node_modules = nn.ModuleList(
            _build_module(graph, node, weights, fold_norm) for node in graph.nodes
        )
        self.last_consumers = {
            source: index for index, node in enumerate(graph.nodes) for source in node.inputs
        }

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        values = {0: x}
        for index, node in enumerate(self.graph.nodes[1:], 1):
            inputs = [values[source] for source in node.inputs]
            values[index] = self.node_modules[index](_apply_functional_op(node, inputs))
            for source in set(node.inputs).difference(self.graph.outputs):
                if self.last_consumers[source] == index:
                    del values[source]
        return [values[output] for output in self.graph.outputs]


def _build_module(graph: Graph, node: Node, weights: ops.Weights, fold_norm: bool) -> nn.Module:
    """Return the convolution, batch norm and activation of `node`, as far as it has them."""
    op = node.op
    activation = _ACTIVATIONS[getattr(node.op, "activation", "linear")]()
    if not isinstance(op, ops.Conv):
        return activation
    tensors = weights[op.layer_name]
    has_norm_module = op.normalize and not fold_norm
    conv = nn.Conv2d(
        in_channels=graph.nodes[node.inputs[0]].shape.channels,
        out_channels=node.shape.channels,
        kernel_size=op.kernel,
        stride=op.stride,
        padding=op.padding,
        dilation=op.dilation,
        groups=op.groups,
        bias=not has_norm_module,
    )
    if not has_norm_module:
        conv.weight.data, conv.bias.data = map(torch.tensor, fold_batch_norm(tensors))
        return nn.Sequential(conv, activation)
    norm = nn.BatchNorm2d(node.shape.channels, ops.NORM_EPSILON, momentum=0.01)
    conv.weight.data = torch.tensor(tensors["weights"])
    norm.weight.data = torch.tensor(tensors["scale"])
    norm.bias.data = torch.tensor(tensors["bias"])
    norm.running_mean = torch.tensor(tensors["mean"])
    norm.running_var = torch.tensor(tensors["variance"])
    return nn.Sequential(conv, norm, activation)


def _apply_functional_op(node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
    """Apply the part of `node` that precedes its module."""
    x = inputs[0]
    match node.op:
        case ops.Conv() | ops.Activate() | ops.Dropout():
            return x
        case ops.Concat():
            return torch.cat(inputs, 1)
        case ops.Slice(start):
            return x[:, start : start + node.shape.channels]
        case ops.Add():
            return sum(inputs[1:], x)
        case ops.Multiply():
            return x * inputs[1]
        case ops.GlobalMean():
            return x.mean((2, 3), keepdim=True)
        case ops.Upsample(stride, 1.0):
            return functional.interpolate(x, scale_factor=stride)
        case ops.Pool("max", size, stride, padding):
            end_padding = (node.shape.width - 1) * stride[1] + size - padding - x.shape[3]
            if end_padding <= padding:
                return functional.max_pool2d(x, size, stride, padding)
            padded = functional.pad(x, (padding, end_padding) * 2, value=-torch.inf)
            return functional.max_pool2d(padded, size, stride)
    raise NotImplementedError(f"the PyTorch peer does not implement {node.op}")
