"""The training loop. It resumes from its checkpoint, and draws the same examples as an unbroken run would."""

import copy
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.losses import DiceLoss
from torch import nn
from torch.utils.data import DataLoader, Dataset

from amdnode.domain.arrays import Floats, to_batch
from amdnode.nets.architectures import Net, build
from amdnode.nets.eager import read_weights
from amdnode.support.errors import UserError
from amdnode.training.task import Task

_CHECKPOINT_SECONDS = 60
_MOST_LOADERS = 8
_TUNING_BATCH = 8
_LINE_WEIGHT, _DRIFT_WEIGHT = 3, 1
_DICE = DiceLoss(batch=True, smooth_nr=1, smooth_dr=1)


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    only: tuple[str, ...] = ()  # if given, the last layer alone learns, and for these outputs alone

    @classmethod
    def of(cls, task: Task, steps: int | None = None, only: tuple[str, ...] = ()) -> "Schedule":
        if task.start:
            return cls(steps or task.tuning.steps, min(task.batch_size, _TUNING_BATCH), task.tuning.learning_rate, only)
        return cls(steps or task.steps, task.batch_size, task.learning_rate)


class _Batches(Dataset[tuple[Floats, Floats]]):
    """Each step's examples depend on its number alone."""

    def __init__(self, task: Task, size: int) -> None:
        self._task, self._size = task, size

    def __getitem__(self, step: int) -> tuple[Floats, Floats]:
        rng = np.random.default_rng(step)
        examples = [self._task.draw(rng) for _ in range(self._size)]
        return to_batch([one.image for one in examples]), np.stack([one.target for one in examples])


def fit(task: Task, schedule: Schedule, checkpoint: Path, report: Callable[[int], None]) -> Net:
    """The trained network, from the task's start or else from ImageNet. `report` is given the steps done."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    net = _at_start(task).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inherited = task.start and {*task.start.metadata.outputs} & {*task.outputs}
    teacher = copy.deepcopy(net).eval() if inherited and not schedule.only else None
    optimiser = torch.optim.AdamW(_groups(net, task, schedule), weight_decay=0 if task.start else 0.02)
    done = _resume(checkpoint, net, optimiser, schedule.steps) if checkpoint.exists() else 0
    learning = torch.tensor([name in (schedule.only or task.outputs) for name in task.outputs], device=device)
    net.train(not task.start)  # a site's few images would spoil the statistics that the layers are normalised by
    saved = time.monotonic()
    for step, (images, targets) in enumerate(_loader(task, schedule, done, device), done):
        torch.manual_seed(step)
        images, targets = images.to(device, memory_format=torch.channels_last), targets.to(device)
        targets[:, ~learning] = torch.nan
        logits = _logits(net, images)
        loss = _loss(task, logits, targets)
        if teacher:
            loss = loss + _drift(task, logits, targets, teacher, images)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 2)
        for group in optimiser.param_groups:
            group["lr"] = group["rate_factor"] * schedule.learning_rate * _pace((step + 0.5) / schedule.steps)
        optimiser.step()
        if time.monotonic() > saved + _CHECKPOINT_SECONDS or step + 1 == schedule.steps:
            state = {"net": net.state_dict(), "optimiser": optimiser.state_dict(), "done": step + 1}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            saved = time.monotonic()
        report(step + 1)
    return net.cpu().eval()


def _groups(net: Net, task: Task, schedule: Schedule) -> list[dict[str, Any]]:
    rate_factors, groups = task.tuning.rate_factor if task.start else {}, defaultdict(list)
    for name, parameter in net.named_parameters():
        rate_factor = next((rate_factor for part, rate_factor in rate_factors.items() if name.startswith(part)), 1)
        parameter.requires_grad &= rate_factor > 0 and (not schedule.only or name.startswith("net._fc"))
        groups[rate_factor].append(parameter)
    return [{"params": parameters, "rate_factor": rate_factor} for rate_factor, parameters in groups.items()]


def _loader(task: Task, schedule: Schedule, done: int, device: torch.device) -> DataLoader[tuple[Floats, Floats]]:
    """A GPU needs several cores to keep it fed; on a processor the network wants them all."""
    workers = min(len(os.sched_getaffinity(0)) - 1, _MOST_LOADERS) if device.type == "cuda" else 0
    task.draw(np.random.default_rng(0))  # sorts the rows into groups once, and not in each process
    batches, steps = _Batches(task, schedule.batch_size), range(done, schedule.steps)
    return DataLoader(
        batches, None, sampler=steps, num_workers=workers, multiprocessing_context=(workers and "spawn") or None
    )


def _logits(net: Net, images: torch.Tensor) -> torch.Tensor:
    with torch.autocast(images.device.type, torch.bfloat16, enabled=_has_bfloat16(images.device)):
        logits = net(images)
    return (
        nn.functional.interpolate(logits.float(), images.shape[2:], mode="bilinear")
        if logits.ndim > 2
        else logits.float()
    )


def _drift(task: Task, logits: torch.Tensor, targets: torch.Tensor, teacher: Net, images: torch.Tensor) -> torch.Tensor:
    """Where the site has no label, the distance from the starting network's answer: that must not be forgotten."""
    assert task.start
    with torch.no_grad():
        answers = _logits(teacher, images)
    open_ = targets.isnan()
    open_[:, [name not in task.start.metadata.outputs for name in task.outputs]] = False
    # In a map the few pixels near a lesion would be lost among the rest.
    weights = open_ * (torch.maximum(answers, logits.detach()).sigmoid() + 0.002 if logits.ndim > 2 else 1)
    distance = nn.functional.smooth_l1_loss(logits, answers, reduction="none")
    return _DRIFT_WEIGHT * (distance * weights).sum() / (weights.sum() + 1)


def _loss(task: Task, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    lines, emphasis = task.lines, logits.new_tensor([task.emphasis.get(name, 1.0) for name in task.outputs])
    loss = masked_loss(logits[:, lines:], targets[:, lines:], emphasis[lines:])
    return loss + line_loss(logits[:, :lines], targets[:, :lines]) if lines else loss


def masked_loss(logits: torch.Tensor, targets: torch.Tensor, emphasis: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, with Dice for maps, over the labelled values alone. `emphasis` weights each output's positives."""
    known, targets = ~targets.isnan(), targets.nan_to_num()
    positives = emphasis.view(-1, *[1] * (logits.ndim - 2))
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, targets, known.float(), pos_weight=positives)
    return entropy if logits.ndim == 2 else 10 * entropy + _DICE(logits.sigmoid() * known, targets)


def line_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Cross-entropy down each labelled column. "No line here" is one more row, whose logit is zero."""
    known, targets = ~targets[:, :, 0].isnan(), targets.nan_to_num()
    entropy = nn.functional.softplus(logits.logsumexp(2)) - (targets * logits).sum(2)
    return _LINE_WEIGHT * (entropy * known).mean()


def _at_start(task: Task) -> Net:
    """A bundle's outputs are matched by name, and new ones start untrained."""
    start = task.start
    net = build(task.name, task.input_shape[0], len(task.outputs), task.attention)
    if not start:
        net.load_imagenet()
        return net
    weights, own = read_weights(start), net.state_dict()
    if weights.keys() != own.keys():
        raise UserError(f"{start.folder} holds another kind of network than {task.name}. Train with --from-scratch.")
    for name in list(own)[-2:]:  # the last layer's weights and biases
        inherited = dict(zip(start.metadata.outputs, weights[name], strict=True))
        rows = zip(task.outputs, own[name], strict=True)
        weights[name] = torch.stack([inherited.get(output, fresh).float() for output, fresh in rows])
    net.load_state_dict(weights)
    return net


def _resume(checkpoint: Path, net: nn.Module, optimiser: torch.optim.Optimizer, steps: int) -> int:
    state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    if state["done"] > steps:
        raise UserError(f"{checkpoint} is already at step {state['done']}. Raise --steps, or delete it to start anew.")
    net.load_state_dict(state["net"])
    optimiser.load_state_dict(state["optimiser"])
    return int(state["done"])


def _pace(progress: float) -> float:
    """A short warm-up, then a cosine down to nothing."""
    return min(progress / 0.04, (1 + math.cos(math.pi * progress)) / 2)


def _has_bfloat16(device: torch.device) -> bool:
    """Where the processor only emulates bfloat16, it is many times slower than float32."""
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
