"""Blocks that turn an encoder stage toward its own salient places. Neither needs labels, and each learns one gain."""

from typing import Literal

import torch
from torch import nn
from torch.nn import functional

# MONAI's gates on the skip connections, or one of the blocks below after each encoder stage.
type Attention = Literal["none", "gates", "threshold", "keypoints"]
_NEIGHBOURHOOD = 9
_SMALLEST_DRUSE_PX = 4  # 63 µm across a standardised B-scan
_LEAST_CONTRAST = 0.03


class _Emphasis(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features * (1 + self.gain * self.salience(features.mean(1, keepdim=True)))

    def salience(self, activation: torch.Tensor) -> torch.Tensor:
        """From 0 to 1 at each place."""
        raise NotImplementedError


class AdaptiveThreshold(_Emphasis):
    """Strengthens the places whose activation is above the mean of their neighbourhood."""

    def salience(self, activation: torch.Tensor) -> torch.Tensor:
        threshold = functional.avg_pool2d(activation, _NEIGHBOURHOOD, 1, _NEIGHBOURHOOD // 2, count_include_pad=False)
        return torch.sigmoid(10 * (activation - threshold) / (threshold + 0.01))


class KeyPoints(_Emphasis):
    """Strengthens the surroundings of SIFT's key points: the extremes of a difference of Gaussians in place and scale.

    The finest scale is that of the smallest druse that counts, as seen after `stride`.
    """

    def __init__(self, stride: int) -> None:
        super().__init__()
        finest = max(_SMALLEST_DRUSE_PX / 2 / stride, 0.5)
        sigmas = finest * 2 ** (torch.arange(-1, 4) / 2)
        reach = int(3 * sigmas[-1])
        kernels = (-((torch.arange(-reach, reach + 1) / sigmas[:, None]) ** 2) / 2).softmax(1)
        self.blurs = nn.Buffer(kernels[:, None, :, None] * kernels[:, None, None, :], persistent=False)

    def salience(self, activation: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            scales = functional.conv2d(activation, self.blurs, padding=self.blurs.shape[-1] // 2)
            response = ((scales[:, 1:] - scales[:, :-1]).abs() / (scales[:, -1:] + 0.01)).float()
            extreme = response >= functional.max_pool3d(response[:, None], 3, 1, 1)[:, 0]
            points = (extreme & (response > _LEAST_CONTRAST))[:, 1:-1].float().amax(1, keepdim=True)
            halo = self.blurs[-1:] / self.blurs[-1].max()
            return functional.conv2d(points, halo, padding=halo.shape[-1] // 2).clamp(max=1)


def after_stage(attention: Attention, stride: int) -> nn.Module:
    if attention == "keypoints":
        return KeyPoints(stride)
    return AdaptiveThreshold() if attention == "threshold" else nn.Identity()
