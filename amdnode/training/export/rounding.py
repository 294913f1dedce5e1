"""Rounds a network's weights to seven bits so that its outputs hardly move.

Rounded one by one, the errors of a kernel add up over neighbouring pixels, which are alike. Here each weight's error
is handed on to those not yet rounded, as far as their inputs can stand in for its own (Frantar et al. 2022, GPTQ).
"""

from collections.abc import Iterable

import torch
from torch import nn

_PEAK_STEPS = 63.5  # NNCF's grid when it guards against overflow
_PATCHES = 1500  # at most, from each image
_DAMPING = 0.002


@torch.no_grad()
def round_weights(net: nn.Module, images: Iterable[torch.Tensor]) -> None:
    """In place. `images` are typical inputs, one a batch."""
    layers = [layer for layer in net.modules() if isinstance(layer, nn.Conv2d)]
    moments = {layer: torch.zeros((layer.weight[0].numel(),) * 2) for layer in layers}
    generator = torch.Generator().manual_seed(0)

    def observe(layer: nn.Conv2d, inputs: tuple[torch.Tensor]) -> None:
        rows, columns = layer.kernel_size
        windows = inputs[0][0].unfold(1, rows, 1).unfold(2, columns, 1).permute(1, 2, 0, 3, 4)
        places = torch.randperm(windows.shape[:2].numel(), generator=generator)[:_PATCHES]
        patches = windows[places // windows.shape[1], places % windows.shape[1]].flatten(1)
        moments[layer].addmm_(patches.T, patches, alpha=1 / len(patches))

    hooks = [layer.register_forward_pre_hook(observe) for layer in moments]
    for image in images:
        net(image)
    for hook in hooks:
        hook.remove()
    for layer, moment in moments.items():
        layer.weight.copy_(_rounded(layer.weight.flatten(1), moment.double()).view_as(layer.weight))


def _rounded(kernels: torch.Tensor, moment: torch.Tensor) -> torch.Tensor:
    order = moment.diagonal().argsort(descending=True)
    moment = moment[order][:, order] + (_DAMPING * moment.diagonal().mean() + 1e-9) * torch.eye(len(moment))
    handover = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moment)), upper=True).float()
    step = kernels.abs().amax(1).clamp(min=1e-12) / _PEAK_STEPS
    levels = (kernels[:, order].T / step).contiguous()
    # Each kernel's largest weight keeps its size, so that the quantiser finds the same grid.
    peaks = torch.where(torch.arange(len(levels))[:, None] == levels.abs().argmax(0), levels, 0)
    for index, (level, peak, shares) in enumerate(zip(levels, peaks, handover, strict=True)):
        whole = torch.where(peak == 0, level.round().clamp(-63, 63), peak)
        levels[index + 1 :].addr_(shares[index + 1 :], (whole - level) / shares[index])
        levels[index] = whole
    return (levels * step).T[:, order.argsort()]
