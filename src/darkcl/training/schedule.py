"""The values that depend on the iteration: learning rate, averaging weight and input size."""

import math

import numpy as np

from darkcl.frontends.darknet.cfg import Section
from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.frontends.darknet.options import NetOptions

# A block of iterations has one input size, and its augmentation is sampled at once.
ITERATIONS_PER_BLOCK = 10

# Each is part of the seed of an independent random stream.
_LEARNING_RATE_STREAM, _INPUT_SIZE_STREAM, AUGMENTATION_STREAM = 1, 2, 3

_FINAL_FULL_SIZE_ITERATIONS = 100
_DEFAULT_RESIZE_FACTOR = 1.4  # the meaning of `random=1`
_MAX_EXPONENT = 700.0  # math.exp overflows a little above this


def validate_schedule(section: Section, net: NetOptions) -> None:
    """Raise FormatError if the [net] `section`, parsed as `net`, cannot be trained."""
    if net.max_batches < 1:
        raise section.make_error("training needs max_batches=, or --iterations", "max_batches")
    for key in ("batch", "subdivisions", "step", "sgdr_cycle", "sgdr_mult", "resize_step"):
        section.get_integer(key, 1, minimum=1)
    for key in ("min_crop", "max_crop"):
        section.get_integer(key, 1, minimum=1)
    if net.policy == "steps" and not 0 < len(net.steps) <= len(net.scales):
        raise section.make_error("policy=steps needs steps= and as many scales=", "policy")
    if not 0 <= net.ema_alpha < 1:
        raise section.make_error(f"ema_alpha must be in [0, 1), got {net.ema_alpha:g}", "ema_alpha")


def compute_learning_rate(net: NetOptions, iteration: int, seed: int = 0) -> float:
    """Apply Darknet's `policy`. The first iteration is 1."""
    rate = net.learning_rate
    if iteration < net.burn_in:
        return rate * math.pow(iteration / net.burn_in, net.power)
    match net.policy:
        case "random":
            rng = np.random.default_rng([seed, _LEARNING_RATE_STREAM, iteration])
            return rate * math.pow(rng.random(), net.power)
        case "steps":
            for step, scale in zip(net.steps, net.scales, strict=False):
                if step > iteration:
                    break
                rate *= scale
        case "step":
            return rate * math.pow(net.scale, iteration // net.step)
        case "exp":
            return rate * math.pow(net.gamma, iteration)
        case "poly":
            return rate * math.pow(max(1 - iteration / net.max_batches, 0.0), net.power)
        case "sigmoid":
            return rate / (1 + math.exp(min(net.gamma * (iteration - net.step), _MAX_EXPONENT)))
        case "sgdr":
            phase, period, min_rate = iteration, net.sgdr_cycle, net.learning_rate_min
            while phase > period:
                phase, period = phase - period, period * net.sgdr_mult
            return min_rate + (rate - min_rate) * (1 + math.cos(math.pi * phase / period)) / 2
    return rate


def compute_ema_weight(net: NetOptions, iteration: int, *, is_modern: bool) -> float:
    """Return the weight of this iteration's parameters in their moving average."""
    if not net.ema_alpha:
        return 0.0
    if is_modern:  # average the last tenth of the iterations, up to the window of ema_alpha
        return max(1 - net.ema_alpha, 10 / (iteration + 9))
    return 1 - net.ema_alpha if iteration > max(net.max_batches // 2, 1) else 1.0


def compute_input_size(model: DarknetModel, block_index: int, seed: int = 0) -> tuple[int, int]:
    """Return a block's (width, height). The first and the final blocks have the largest size."""
    net, shape = model.metadata.options, model.graph.input_shape
    base_size = shape.width, shape.height
    factor = model.metadata.head_augmentation.random
    if not factor:
        return base_size
    factor = _DEFAULT_RESIZE_FACTOR if factor == 1 else max(factor, 1 / factor)
    block_end = (block_index + 1) * ITERATIONS_PER_BLOCK
    if block_index and block_end <= net.max_batches - _FINAL_FULL_SIZE_ITERATIONS:
        rng = np.random.default_rng([seed, _INPUT_SIZE_STREAM, block_index])
        factor = (1 + (factor - 1) * rng.random()) ** rng.choice([-1, 1])
    step = net.resize_step
    width, height = (math.floor(factor * side / step + 1.5) * step for side in base_size)
    if factor < 1 and (width > shape.width or height > shape.height):
        return base_size
    return width, height
