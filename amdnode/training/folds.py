"""Trains a photograph classifier again with each camera left out in turn, to see how it answers on a new one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats, Pixels
from amdnode.nets.architectures import Net
from amdnode.training.fit import to_input, training_device

FOLDS = 3  # each trains for a third of the recipe's steps
_BATCH = 16


@dataclass(frozen=True)
class Answers:
    """A network's logits, by row and output, for photographs that it was not trained on."""

    rows: Sequence[PhotoRow]
    logits: Floats
    loads: Sequence[Mapping[str, float]]  # of outlined lesions


def camera_folds(rows: Iterable[PhotoRow]) -> list[set[str]]:
    """The collections in groups of about equal size. With few collections there are no folds."""
    sizes = Counter(row.collection for row in rows)
    if len(sizes) < 2 * FOLDS:
        return []
    folds: list[set[str]] = [set() for _ in range(FOLDS)]
    for name, _ in sizes.most_common():
        min(folds, key=lambda fold: sum(map(sizes.__getitem__, fold))).add(name)
    return folds


@torch.inference_mode()
def predict(net: Net, views: Iterable[Pixels]) -> Floats:
    """Logits by view and output, averaged with the mirror image's as in serving."""
    device, views, logits = training_device(), iter(views), []
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    while batch := list(islice(views, _BATCH)):
        images = to_input(torch.from_numpy(np.stack(batch)), device)
        with torch.autocast(device.type, enabled=device.type == "cuda"):
            logits.append(((net(images) + net(images.flip(3))) / 2).float().cpu().numpy())
    return np.concatenate(logits)
