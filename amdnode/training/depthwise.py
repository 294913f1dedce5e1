"""Gradients of depthwise convolutions, as forward convolutions: on a processor, torch's own are ten times slower."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


class _Depthwise(torch.autograd.Function):
    """For an odd, square kernel, padded by half its side."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(features, weight)
        context.stride = stride
        return conv2d(features, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, weight), stride = context.saved_tensors, context.stride
        channels, side = len(weight), weight.shape[-1]
        spread = gradient = gradient.contiguous(memory_format=torch.channels_last)
        if stride > 1:
            spread = torch.zeros_like(features)
            spread[..., ::stride, ::stride] = gradient
        by_image = [
            conv2d(image, own.transpose(0, 1), None, 1, side // 2, stride, channels)[..., :side, :side]
            for image, own in zip(features.split(1), gradient.split(1), strict=True)
        ]
        of_weight = torch.stack(by_image).sum(0).transpose(0, 1)
        return conv2d(spread, weight.flip(2, 3), None, 1, side // 2, 1, channels), of_weight, None


def _convolve(layer: nn.Conv2d, features: Tensor) -> Tensor:
    return _Depthwise.apply(features, layer.weight.to(features.dtype), layer.stride[0])


@contextmanager
def quick_depthwise(net: nn.Module) -> Iterator[None]:
    layers = [one for one in net.modules() if isinstance(one, nn.Conv2d) and one.groups > 1 and one.weight.is_cpu]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
