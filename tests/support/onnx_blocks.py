"""The building blocks of the YOLO families and of classifiers, and random graphs of them.

A block takes a writer, a feature map and its (channels, height, width), and returns a feature map.
"""

import numpy as np
from support.onnx_graphs import INPUT_NAME, GraphWriter

OPSETS = 11, 12, 13, 17, 18, 20, 22


def choose(writer, *options):
    return options[writer.rng.integers(len(options))]


def add_activation(writer, x, shape=None):
    add = writer.add_node
    forms = [
        lambda: add("Mul", x, add("Sigmoid", x)),
        lambda: add("Div", add("Mul", x, add("Clip", add("Add", x, 3.0), 0.0, 6.0)), 6.0),
        lambda: add("Mul", add("HardSigmoid", x, alpha=1 / 6), x),
        lambda: add("Mul", x, add("Tanh", add("Softplus", x))),
        lambda: add("Mul", add("Mul", x, add("Add", add("Erf", add("Div", x, 2**0.5)), 1.0)), 0.5),
        lambda: add("LeakyRelu", x, alpha=choose(writer, 0.1, 0.01, 0.2)),
        lambda: add("Clip", x, choose(writer, 0.0, -0.5), choose(writer, 6.0, "")),
        lambda: add(choose(writer, "Relu", "Sigmoid", "Tanh", "HardSigmoid", "Selu", "Neg"), x),
        lambda: add("Elu", x, alpha=choose(writer, 1.0, 0.5)),
        lambda: add("HardSwish" if writer.opset >= 14 else "Abs", x),
        lambda: (
            add("Gelu", x, approximate=choose(writer, "none", "tanh"))
            if writer.opset >= 20
            else add("Sin", x)
        ),
    ]
    return choose(writer, *forms)()


def add_convolution(writer, x, shape):
    size, stride = choose(writer, 1, 1, 2, 3, 5), choose(writer, 1, 1, 2)
    groups = choose(writer, 1, 1, shape[0], 2 - shape[0] % 2)
    filter_count = shape[0] if groups == shape[0] else groups * choose(writer, 3, 8, 12, 16)
    padding = choose(writer, {}, {"auto_pad": "SAME_UPPER"}, {"pads": [size - 1, 0, 0, size]})
    x = writer.add_conv(x, filter_count, size, stride=stride, groups=groups, **padding)
    if choose(writer, True, False):
        scale, bias, mean, variance = writer.sample_floats(4, filter_count)
        x = writer.add_node("BatchNormalization", x, scale, bias, mean, 1 + abs(variance))
    return add_activation(writer, x)


def add_split_and_concat(writer, x, shape):
    """As in C2f."""
    count = choose(writer, 5, 8, 16)
    first, second = writer.add_split(writer.add_conv(x, 2 * count), [count, count], 1)
    third = writer.add_node(
        "Add", second, add_activation(writer, writer.add_conv(second, count, 3))
    )
    return writer.add_node("Concat", first, second, third, axis=choose(writer, 1, -3))


def add_cross_stage_block(writer, x, shape):
    """Two convolutions of one input, as in C3 and ELAN."""
    first, second = (writer.add_node("Relu", writer.add_conv(x, 16)) for _ in range(2))
    third = writer.add_conv(first, 16, 3)
    parts = list(writer.rng.permutation([first, second, third]))[: choose(writer, 2, 3)]
    return writer.add_node("Concat", *parts, *choose(writer, [], parts[:1]), axis=1)


def add_channel_shuffle(writer, x, shape):
    """As in ShuffleNetV2, NanoDet and PicoDet."""
    count, sides = choose(writer, 6, 12, 29), shape[1:]
    x = writer.add_conv(x, 2 * count)
    for _ in range(2):
        first, second = writer.add_split(x, [count, count], 1)
        second = writer.add_conv(second, count, 3, groups=choose(writer, 1, count))
        x = writer.add_reshape(writer.add_node("Concat", first, second, axis=1), 2, count, *sides)
        x = writer.add_reshape(writer.add_node("Transpose", x, perm=[0, 2, 1, 3, 4]), -1, *sides)
    return x


def add_squeeze_and_excitation(writer, x, shape):
    add = writer.add_node
    mean = choose(
        writer, lambda: add("GlobalAveragePool", x), lambda: add("ReduceMean", x, axes=[2, 3])
    )()
    gate = writer.add_conv(add("Relu", writer.add_conv(mean, 3)), shape[0])
    return add("Mul", x, add("HardSigmoid", gate, alpha=1 / 6))


def add_spatial_gate(writer, x, shape):
    add = writer.add_node
    statistics = [add(name, x, axes=[1]) for name in ("ReduceMax", "ReduceMean")]
    return add("Mul", add("Sigmoid", writer.add_conv(add("Concat", *statistics, axis=1), 1, 3)), x)


def add_attention(writer, x, shape):
    """As in YOLOv10 and YOLO11 or, in several areas, YOLO12."""
    add, (_, height, width) = writer.add_node, shape
    head_count, key_size, value_size = choose(writer, (1, 4, 8), (2, 16, 32), (3, 5, 5))
    area_count = choose(writer, 1, height)
    field_count, token_count = 2 * key_size + value_size, height * width // area_count
    qkv = writer.add_reshape(writer.add_conv(x, head_count * field_count), -1, height * width)
    qkv = add(
        "Reshape", add("Transpose", qkv, perm=[0, 2, 1]), [-1, token_count, head_count, field_count]
    )
    q, k, v = writer.add_split(
        add("Transpose", qkv, perm=[0, 2, 3, 1]), [key_size, key_size, value_size], 2
    )
    logits = add("Mul", add("MatMul", add("Transpose", q, perm=[0, 1, 3, 2]), k), key_size**-0.5)
    weights = add("Transpose", add("Softmax", logits, axis=-1), perm=[0, 1, 3, 2])

    def restore_map(tokens):
        tokens = writer.add_reshape(add("Transpose", tokens, perm=[0, 3, 1, 2]), height, width, -1)
        return add("Transpose", tokens, perm=[0, 3, 1, 2])

    count = head_count * value_size
    positions = writer.add_conv(restore_map(v), count, 3, groups=count)
    return add("Add", restore_map(add("MatMul", v, weights)), positions)


def add_pool(writer, x, shape):
    size = min(choose(writer, 2, 3, 5), *shape[1:])
    options = {
        "kernel_shape": [size] * 2,
        "strides": [choose(writer, 1, 2)] * 2,
        "pads": [choose(writer, 0, size // 2)] * 4,
    }
    if choose(writer, True, False):
        return writer.add_node(
            "MaxPool", x, ceil_mode=int(options["pads"][0] == 0 and size > 1), **options
        )
    return writer.add_node("AveragePool", x, count_include_pad=choose(writer, 0, 1), **options)


def add_resize(writer, x, shape):
    empty = np.zeros(0, np.float32)
    options = choose(
        writer,
        {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
        {},
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    )
    factor = choose(writer, 0.5, 1.5, 2) if 4 <= min(shape[1:]) < 12 else 1
    return writer.add_node(
        "Resize", x, empty, np.array([1, 1, factor, factor], np.float32), **options
    )


def add_upsampling_merge(writer, x, shape):
    """As in a feature pyramid."""
    add = writer.add_node
    x = add("Pad", x, [0] * 6 + [shape[1] % 2, shape[2] % 2])
    coarse = add("Relu", writer.add_conv(x, 16, 3, stride=2))
    scales = np.array([1, 1, 2, 2], np.float32)
    upsampled = add("Resize", coarse, np.zeros(0, np.float32), scales)
    merged = add("Concat", upsampled, writer.add_conv(x, choose(writer, 8, 16)), axis=1)
    return add("Add", *(add("Relu", writer.add_conv(merged, 16)) for _ in range(2)))


def add_focus(writer, x, shape):
    """As in YOLOX."""
    x = writer.add_node("Pad", x, [0] * 6 + [shape[1] % 2, shape[2] % 2], choose(writer, "", 0.5))
    phases = [
        writer.add_slice(writer.add_slice(x, row, 2**62, 2, 2), column, 2**62, 3, 2)
        for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))
    ]
    return writer.add_conv(writer.add_node("Concat", *phases, axis=1), 8, 3)


def add_transposed_convolution(writer, x, shape):
    size, stride, padding = choose(writer, (2, 2, 0), (4, 2, 1), (3, 1, 1), (3, 2, 1))
    if max(shape[1:]) > 12:
        return add_pool(writer, x, shape)
    weights = writer.sample_floats(shape[0], 6, size, size) / np.sqrt(shape[0] * size)
    options = {
        "strides": [stride] * 2,
        "pads": [padding] * 4,
        "output_padding": [size % stride] * 2,
    }
    return writer.add_node("ConvTranspose", x, weights, writer.sample_floats(6), **options)


def add_channels_last_mlp(writer, x, shape):
    """As in ConvNeXt."""
    add, count = writer.add_node, shape[0]
    y = add("Transpose", x, perm=[0, 2, 3, 1])
    if writer.opset >= 17 and count > 2:
        y = add("LayerNormalization", y, *writer.sample_floats(2, count), epsilon=1e-2)
    y = add("MatMul", y, writer.sample_floats(count, count) / np.sqrt(count))
    y = add_activation(writer, add("Add", writer.sample_floats(count), y))
    return add("Add", x, add("Transpose", y, perm=[0, 3, 1, 2]))


def add_arithmetic(writer, x, shape):
    """Any broadcast, with the constant on either side."""
    constant_shape = [choose(writer, 1, size) for size in shape][choose(writer, 0, 1, 2) :]
    constant = 1 + abs(writer.sample_floats(*constant_shape))
    op_type = choose(writer, "Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")
    is_reversed = op_type not in ("Div", "PRelu") and choose(writer, True, False)
    return writer.add_node(op_type, *((constant, x) if is_reversed else (x, constant)))


def add_rearrangement(writer, x, shape):
    add = writer.add_node
    forms = [
        lambda: add("Transpose", x, perm=choose(writer, [0, 1, 3, 2], [0, 3, 1, 2])),
        lambda: writer.add_slice(x, -1, -(2**62), choose(writer, 1, 2, 3), -1),
        lambda: add("Gather", x, writer.rng.integers(-shape[0], shape[0], 7), axis=1),
        lambda: add("Concat", x, add("Relu", x), axis=2),
        lambda: add("Pad", x, [0, 1, 1, 0, 0, 2, 0, 1], mode=choose(writer, "constant", "edge")),
        lambda: add(
            "DepthToSpace", writer.add_conv(x, 8), blocksize=2, mode=choose(writer, "DCR", "CRD")
        ),
    ]
    return choose(writer, *forms)()


# fmt: off
BLOCKS = (
    add_activation, add_convolution, add_split_and_concat, add_channel_shuffle,
    add_squeeze_and_excitation, add_spatial_gate, add_attention, add_pool, add_resize,
    add_upsampling_merge, add_focus, add_transposed_convolution, add_channels_last_mlp,
    add_arithmetic, add_rearrangement, add_cross_stage_block,
)
# fmt: on


def add_output(writer, maps):
    """End as a detector or a classifier does, or with the last feature map."""
    add, kind = writer.add_node, choose(writer, "map", "table", "classifier")
    if kind == "map":
        return maps[-1]
    if kind == "classifier":
        features = add("Flatten", choose(writer, maps[-1], add("GlobalMaxPool", maps[-1])))
        count = writer.get_shape(features)[1]
        weights, bias = writer.sample_floats(7, count) / np.sqrt(count), writer.sample_floats(7)
        return add("Softmax", add("Gemm", features, weights, bias, transB=1, beta=0.5), axis=1)
    levels = [writer.add_reshape(writer.add_conv(x, 11), 11, -1) for x in maps[-2:]]
    first, second = writer.add_split(add("Concat", *levels, axis=2), [8, 3], 1)
    first = add("Softmax", writer.add_reshape(first, 2, 4, -1), axis=choose(writer, 1, 2, 3))
    first = add("ReduceSum", first, axes=[1], keepdims=0)
    first = add("Mul", first, writer.sample_floats(writer.get_shape(first)[2]))
    table = add("Concat", first, add("Sigmoid", second), axis=1)
    return add("Transpose", table, perm=choose(writer, [0, 1, 2], [0, 2, 1]))


def save_random_graph(path, seed, blocks=None):
    """Save a chain of `blocks`, or of random ones. Return an input for it."""
    rng = np.random.default_rng(seed)
    writer = GraphWriter(
        (int(rng.choice([1, 3, 10])), *rng.integers(4, 12, 2).tolist()),
        batch_size=[1, 1, 2, None][rng.integers(4)],
        opset=int(rng.choice(OPSETS)),
        seed=seed,
    )
    maps = [INPUT_NAME]
    for add_block in blocks or rng.choice(BLOCKS, rng.integers(1, 6)):
        maps.append(add_block(writer, maps[-1], writer.get_shape(maps[-1])[1:]))
    outputs = [add_output(writer, maps), choose(writer, *maps[1:])]
    writer.save_model(path, list(dict.fromkeys(outputs)))
    return writer.generate_input()
