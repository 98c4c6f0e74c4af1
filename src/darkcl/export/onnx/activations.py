"""Each activation as ONNX operators, in the patterns that runtimes recognize and fuse."""

from darkcl.export.onnx.writer import NodeWriter


def export_activation(writer: NodeWriter, name: str, x: str) -> str:
    """Apply the activation `name` of `ops.ACTIVATIONS` to the value `x`."""
    add_node, add_affine = writer.add_node, writer.add_affine
    match name:
        case "linear":
            return x
        case "logistic":
            return add_node("Sigmoid", x)
        case "loggy":
            return add_affine(add_node("Sigmoid", x), 2.0, -1.0)
        case "leaky" | "revleaky":
            return add_node("LeakyRelu", x, alpha=0.1)
        case "relie":
            return add_node("LeakyRelu", x, alpha=0.01)
        case "relu":
            return add_node("Relu", x)
        case "relu6":
            return add_node("Clip", x, 0.0, 6.0)
        case "ramp":
            return add_node("Add", add_node("Relu", x), add_affine(x, 0.1))
        case "swish":
            return add_node("Mul", x, add_node("Sigmoid", x))
        case "tanh":
            return add_node("Tanh", x)
        case "hardtan":
            return add_node("Clip", x, -1.0, 1.0)
        case "mish":
            return add_node("Mul", x, add_node("Tanh", add_node("Softplus", x)))
        case "hard_mish":
            return add_node("Mul", x, add_node("HardSigmoid", x, alpha=0.5, beta=1.0))
        case "elu":
            return add_node("Elu", x)
        case "selu":
            return add_node("Selu", x, alpha=1.6732, gamma=1.0507)
        case "gelu":
            cubic = add_node("Mul", x, add_affine(add_node("Mul", x, x), 0.035677, 0.797885))
            return add_node("Mul", x, add_affine(add_node("Tanh", cubic), 0.5, 0.5))
        case "lhtan":
            return _add_piecewise_linear(writer, x, (0.0, 1.0), inner_slope=1.0, outer_slope=0.001)
        case "plse":
            y = _add_piecewise_linear(writer, x, (-4.0, 4.0), inner_slope=0.125, outer_slope=0.01)
            return add_affine(y, 1.0, 0.5)
        case "stair":
            steps = add_node("Floor", add_affine(x, 0.5))
            ramp = add_node("Relu", add_node("Sub", x, add_affine(steps, 2.0, 1.0)))
            return add_node("Add", steps, ramp)
    raise NotImplementedError(f"no ONNX form of the activation {name}")


def _add_piecewise_linear(
    writer: NodeWriter,
    x: str,
    interval: tuple[float, float],
    *,
    inner_slope: float,
    outer_slope: float,
) -> str:
    outer = writer.add_affine(x, outer_slope)
    inner = writer.add_affine(writer.add_node("Clip", x, *interval), inner_slope - outer_slope)
    return writer.add_node("Add", outer, inner)
