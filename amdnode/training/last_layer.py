"""Fits a classifier's last layer to every training image at once: a short run seldom draws the rare signs."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from amdnode.domain.arrays import Floats, to_batch
from amdnode.nets.architectures import Classifier
from amdnode.training.task import Example

_PULL = 0.1  # towards the trained weights


def refit_last_layer(net: Classifier, examples: Iterable[tuple[Example, float]]) -> None:
    """In place. Each example comes with its share of the recipe's draws."""
    with torch.no_grad():
        found = [
            (net.features(torch.from_numpy(to_batch([one.image])))[0].numpy(), one.target, share)
            for one, share in examples
        ]
    features, targets, weights = map(np.stack, zip(*found, strict=True))
    refit(net.net._fc, features, targets, weights)


def refit(layer: nn.Linear, features: Floats, targets: Floats, weights: Floats) -> None:
    """In place. A row for each image."""
    inputs, labels, shares = (torch.as_tensor(one, dtype=torch.float32) for one in (features, targets, weights))
    mean, deviation = inputs.mean(0), inputs.std(0).mean()
    with torch.no_grad():
        start = layer(inputs)
    inputs, known = (inputs - mean) / deviation, ~labels.isnan() * shares[:, None] / shares.sum()
    change, shift = torch.zeros_like(layer.weight, requires_grad=True), torch.zeros_like(layer.bias, requires_grad=True)
    optimiser = torch.optim.LBFGS([change, shift], max_iter=150, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = start + nn.functional.linear(inputs, change, shift)
        total = nn.functional.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), known, reduction="sum")
        total = total + _PULL * change.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    with torch.no_grad():
        layer.weight.add_(change / deviation)
        layer.bias.add_(shift - change @ mean / deviation)
