"""The MONAI networks. Serving on a processor never imports this: it runs their ONNX exports."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from huggingface_hub import hf_hub_download
from monai.bundle import ConfigParser
from monai.networks.blocks import Convolution
from monai.networks.nets import EfficientNetBN, ResNet
from monai.networks.nets.attentionunet import AttentionBlock
from safetensors.torch import load_file
from torch import nn

from amdnode.nets.attention import Attention, after_stage
from amdnode.nets.metadata import NetworkDef

_EFFICIENTNETS = {"efficientnet-b0": "timm/efficientnet_b0.ra_in1k"}
_RESNET = "timm/resnet18.a1_in1k"
_NOTHING_HERE = -4  # lesions are rare: starting from this logit saves the first few hundred steps
_FIRST_BLOCK = {"conv_dw": "_depthwise_conv", "bn1": "_bn1", "conv_pw": "_project_conv", "bn2": "_bn2"}
_OTHER_BLOCKS = {
    **{"conv_pw": "_expand_conv", "bn1": "_bn0", "conv_dw": "_depthwise_conv", "bn2": "_bn1"},
    **{"conv_pwl": "_project_conv", "bn3": "_bn2"},
}
_OTHER_LAYERS = {
    **{"conv_stem": "_conv_stem", "bn1": "_bn0", "conv_head": "_conv_head", "bn2": "_bn1"},
    **{"se.conv_reduce": "_se_reduce", "se.conv_expand": "_se_expand"},
}


class _PeakPooling(nn.Module):
    """The mean with a share of the maximum, so that one small lesion is not averaged away."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.mean((2, 3), keepdim=True) + 0.2 * features.amax((2, 3), keepdim=True)


class Classifier(nn.Module):
    """MONAI's EfficientNet with one logit an output. Its stem and first `frozen_stages` stay as ImageNet left them."""

    def __init__(
        self, in_channels: int, out_channels: int, backbone: str = "efficientnet-b0", frozen_stages: int = 2
    ) -> None:
        super().__init__()
        norm = ("batch", {"eps": 1e-5, "momentum": 0.1})
        self._backbone = backbone
        self.net = EfficientNetBN(backbone, False, in_channels=in_channels, num_classes=out_channels, norm=norm)
        self.net._avg_pooling = _PeakPooling()
        nn.init.zeros_(self.net._fc.weight)
        for module in list(self.net.modules()):
            _match_pretraining(module)
        self._frozen = [self.net._conv_stem, self.net._bn0, *self.net._blocks[:frozen_stages]]
        for module in self._frozen:
            module.requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """What the last layer reads."""
        net = self.net
        stem = net._swish(net._bn0(net._conv_stem(images)))
        return net._avg_pooling(net._swish(net._bn1(net._conv_head(net._blocks(stem))))).flatten(1)

    def train(self, mode: bool = True) -> Classifier:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def load_imagenet(self) -> None:
        weights = {name: value for name, value in self.net.state_dict().items() if name.startswith("_fc")}
        for name, value in load_file(hf_hub_download(_EFFICIENTNETS[self._backbone], "model.safetensors")).items():
            if not name.startswith("classifier"):
                weights[self._own_name(name)] = value
        if self.net.in_channels == 1:
            weights["_conv_stem.weight"] = weights["_conv_stem.weight"].sum(1, keepdim=True)
        self.net.load_state_dict(weights)

    def _own_name(self, timm_name: str) -> str:
        layer, tensor = timm_name.rsplit(".", 1)
        in_block = re.fullmatch(r"blocks\.(\d)\.(\d)\.(.+)", layer)
        if not in_block:
            return f"{_OTHER_LAYERS[layer]}.{tensor}"
        stage, position, layer = in_block.groups()
        block = list(dict(self.net._blocks[int(stage)].named_children()))[int(position)]
        names = _OTHER_LAYERS | (_FIRST_BLOCK if stage == "0" else _OTHER_BLOCKS)
        return f"_blocks.{stage}.{block}.{names[layer]}.{tensor}"


def _match_pretraining(module: nn.Module) -> None:
    """Pad symmetrically inside each convolution, as the ImageNet weights were trained; it is also much faster."""
    for name, child in list(module.named_children()):
        if isinstance(child, nn.Conv2d):
            child.padding = (child.kernel_size[0] // 2, child.kernel_size[1] // 2)
        elif name.endswith("_padding"):
            setattr(module, name, nn.Identity())
        elif name == "_swish":
            setattr(module, name, nn.SiLU(inplace=True))


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return Convolution(2, inputs, outputs, kernel_size=kernel, act="relu", norm="batch", bias=False)


class _Step(nn.Module):
    """One step up a UNet. With a gate, the deeper features decide which finer ones come through."""

    def __init__(self, deeper: int, finer: int, width: int, *, gated: bool) -> None:
        super().__init__()
        self.deeper, self.finer = _convolution(deeper, width, 1), _convolution(finer, width, 1)
        self.gate = AttentionBlock(2, f_int=width // 3, f_g=width, f_l=width) if gated else None
        self.merge = _convolution(2 * width, width, 3)

    def forward(self, deeper: torch.Tensor, finer: torch.Tensor) -> torch.Tensor:
        deeper, finer = nn.functional.interpolate(self.deeper(deeper), scale_factor=2.0), self.finer(finer)
        return self.merge(torch.cat([deeper, self.gate(deeper, finer) if self.gate else finer], dim=1))


class _Context(nn.Module):
    def __init__(self, deeper: int, finer: int, maps: int, width: int = 32) -> None:
        super().__init__()
        self.step = _Step(deeper, finer, width, gated=False)
        self.mix = nn.Sequential(_convolution(width, width, 3), nn.Conv2d(width, maps, 1))

    def forward(self, deeper: torch.Tensor, finer: torch.Tensor) -> torch.Tensor:
        return nn.functional.interpolate(self.mix(self.step(deeper, finer)), scale_factor=4.0, mode="bilinear")


class ResNetUnet(nn.Module):
    """An attention UNet on the first `blocks` of each ResNet-18 stage. Sides must be multiples of 32.

    No layer pools over the whole image, so what it learns on patches holds on whole images. `context` is a number of
    coarse maps that reach the last layer straight from the encoder, for outputs that need a wide view and no fine edge.
    """

    def __init__(
        self, in_channels: int, out_channels: int, blocks: Sequence[int], attention: Attention, context: int = 0
    ) -> None:
        super().__init__()
        channels, widths = (64, 64, 128, 256, 512), (24, 40, 64, 96)
        resnet = ResNet(
            "basic", [*blocks, 1][:4], list(channels[1:]), 2, in_channels, conv1_t_stride=2, bias_downsample=False
        )
        self._stages = [f"layer{number + 1}" for number in range(len(blocks))]
        self.encoder = nn.ModuleDict({name: getattr(resnet, name) for name in ("conv1", "bn1", *self._stages)})
        self.attend = nn.ModuleList(after_stage(attention, 2 << depth) for depth in range(len(blocks) + 1))
        deeper = (*widths[1 : len(blocks)], channels[len(blocks)])
        step = partial(_Step, gated=attention == "gates")
        self.steps = nn.ModuleList(map(step, deeper, channels, widths, strict=False))
        self.context = _Context(channels[3], channels[2], context) if context else None
        self.head = nn.Conv2d(widths[0] + context, out_channels, 1)
        self.head.bias = nn.Parameter(torch.full((out_channels,), float(_NOTHING_HERE)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.decode(self.encode(images))

    def decode(self, stages: list[torch.Tensor]) -> torch.Tensor:
        """The logits, at half the image's size."""
        *skips, features = stages
        for step, skip in reversed(list(zip(self.steps, skips, strict=True))):
            features = step(features, skip)
        return self.head(torch.cat([features, self.context(stages[3], stages[2])], dim=1) if self.context else features)

    def encode(self, images: torch.Tensor) -> list[torch.Tensor]:
        """What each stage of the encoder puts out, finest first."""
        stages = [self.attend[0](self.encoder["bn1"](self.encoder["conv1"](images)).relu_())]
        features = nn.functional.max_pool2d(stages[0], 3, 2, 1)
        for depth, name in enumerate(self._stages, 1):
            stages.append(features := self.attend[depth](self.encoder[name](features)))
        return stages

    def load_imagenet(self) -> None:
        weights = load_file(hf_hub_download(_RESNET, "model.safetensors"))
        if self.encoder["conv1"].in_channels == 1:
            weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
        self.encoder.load_state_dict({name: weights[name] for name in self.encoder.state_dict()})


type Net = Classifier | ResNetUnet


def build(network: NetworkDef) -> Net:
    """Untrained."""
    return ConfigParser({"network_def": network.model_dump()}).get_parsed_content("network_def")
