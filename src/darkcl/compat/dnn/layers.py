"""The layer names, types and ids that OpenCV's Darknet importer assigns to a cfg."""

from dataclasses import dataclass, replace

from darkcl.frontends.darknet.cfg import Cfg, Section
from darkcl.frontends.darknet.metadata import DarknetModel

HEAD_LAYER_TYPE = "Region"

# OpenCV's name prefix and layer type, for the sections where they differ from the section's name.
_PREFIXES_AND_TYPES = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "upsample": ("upsample", "Resize"),
    "shortcut": ("shortcut", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "sam": ("sam", "Eltwise"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}


@dataclass(frozen=True)
class Layer:
    """`cv2.dnn.Layer`. One cfg section becomes several, such as Convolution, BatchNorm and ReLU.

    Only a section's last layer has a `section_index`, because darkcl fuses the others into it.
    """

    name: str
    type: str
    section_index: int | None = None

    def outputNameToIndex(self, outputName: str) -> int:
        """Return -1. Scripts query the input layer for `im_info`, which no Darknet model has."""
        return -1


def list_opencv_layers(cfg: Cfg, model: DarknetModel) -> list[Layer]:
    """Return the layers, indexed by OpenCV's layer id. Id 0 is the input."""
    layers = [Layer("_input", "")]
    head_indices = {head.layer_index for head in model.graph.heads}
    for index, (section, layer) in enumerate(zip(cfg.layers, model.metadata.layers, strict=True)):
        if index in head_indices:
            layers += _expand_head(index, layer.section_type)
        elif layer.section_type == "route":
            layers += _expand_route(index, section, len(layer.sources))
        else:
            layers += _expand_section(index, section, layer.section_type)
        layers[-1] = replace(layers[-1], section_index=index)
    return layers


def _expand_head(index: int, section_type: str) -> list[Layer]:
    name = "detection_out" if section_type == "region" else f"yolo_{index}"
    return [Layer(f"permute_{index}", "Permute"), Layer(name, HEAD_LAYER_TYPE)]


def _expand_route(index: int, section: Section, source_count: int) -> list[Layer]:
    layers = []
    if section.get_integer("groups", 1) > 1:
        layers.append(Layer(f"slice_{index}", "Slice"))
    if source_count > 1:
        layers.append(Layer(f"concat_{index}", "Concat"))
    return layers or [Layer(f"identity_{index}", "Identity")]


def _expand_section(index: int, section: Section, section_type: str) -> list[Layer]:
    default = section_type, section_type.capitalize()
    prefix, layer_type = _PREFIXES_AND_TYPES.get(section_type, default)
    layers = [Layer(f"{prefix}_{index}", layer_type)]
    if section.get_flag("batch_normalize"):
        layers.append(Layer(f"bn_{index}", "BatchNorm"))
    activation = section.entries["activation"].value.lower() if "activation" in section else ""
    if activation not in ("", "linear"):
        activation_type = _ACTIVATION_TYPES.get(activation, activation.capitalize())
        # OpenCV names an activation after the index of the next section.
        layers.append(Layer(f"{activation}_{index + 1}", activation_type))
    return layers
