"""The training loop. It resumes from its checkpoint, and draws the same examples as an unbroken run would."""

import copy
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from monai.losses import DiceLoss
from monai.optimizers import WarmupCosineSchedule
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from amdnode.domain.arrays import INPUT_MEAN, INPUT_SCALE, Floats, Pixels
from amdnode.nets.architectures import Net, build
from amdnode.nets.eager import read_weights
from amdnode.support.errors import UserError
from amdnode.training.depthwise import quick_depthwise
from amdnode.training.task import Task

_CHECKPOINT_SECONDS = 60
_MOST_LOADERS = 8
_WARM_UP_SHARE = 0.04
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
    def of(cls, task: Task, steps: int | None = None, only: tuple[str, ...] = ()) -> Schedule:
        if task.start:
            return cls(steps or task.tuning.steps, min(task.batch_size, _TUNING_BATCH), task.tuning.learning_rate, only)
        return cls(steps or task.steps, task.batch_size, task.learning_rate)


class _Batches(Dataset[tuple[Pixels, Floats]]):
    """Each step's examples depend on its number alone."""

    def __init__(self, task: Task, size: int) -> None:
        self._task, self._size = task, size

    def __getitem__(self, step: int) -> tuple[Pixels, Floats]:
        rng = np.random.default_rng(step)
        examples = [self._task.draw(rng) for _ in range(self._size)]
        return np.stack([np.atleast_3d(one.image) for one in examples]), np.stack([one.target for one in examples])


def fit(task: Task, schedule: Schedule, checkpoint: Path, report: Callable[[int], None]) -> Net:
    """The trained network, from a bundle's weights or else from ImageNet. `report` is given the steps done."""
    device = training_device()
    torch.manual_seed(0)
    net = _at_start(task).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inherited = task.start and {*task.start.metadata.outputs} & {*task.outputs}
    teacher = copy.deepcopy(net).eval() if inherited and not schedule.only else None
    decay = 0 if task.start else task.weight_decay
    optimiser = torch.optim.AdamW(_groups(net, task, schedule), weight_decay=decay, fused=device.type == "cuda")
    pace = WarmupCosineSchedule(
        optimiser, round(_WARM_UP_SHARE * schedule.steps), schedule.steps, warmup_multiplier=0.02
    )
    parts: dict[str, Any] = {"net": net, "optimiser": optimiser}
    if span := not task.start and task.averaged_share * schedule.steps:
        parts["average"] = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(span / (span + 1)), use_buffers=True)
    done = _resume(checkpoint, parts, schedule.steps) if checkpoint.exists() else 0
    fixed = torch.tensor([name not in (schedule.only or task.outputs) for name in task.outputs], device=device)
    net.train(not task.start)  # a site's few images would spoil the statistics that the layers are normalised by
    saved = time.monotonic()
    for step, (pixels, targets) in enumerate(_loader(task, schedule, done, device), done):
        torch.manual_seed(step)
        images, targets = to_input(pixels, device), task.unpacked(targets.to(device, non_blocking=True))
        targets.masked_fill_(fixed.view(-1, *[1] * (targets.ndim - 2)), torch.nan)
        with quick_depthwise(net):
            logits = _logits(net, images)
        loss = _loss(task, logits, targets)
        if teacher:
            loss = loss + _drift(task, logits, targets, teacher, images)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 2)
        for group, rate in zip(optimiser.param_groups, pace.base_lrs, strict=True):
            group["lr"] = rate * pace.lr_lambda(step)
        optimiser.step()
        if span:
            parts["average"].update_parameters(net)
        if time.monotonic() > saved + _CHECKPOINT_SECONDS or step + 1 == schedule.steps:
            state = {name: part.state_dict() for name, part in parts.items()} | {"done": step + 1}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            saved = time.monotonic()
        report(step + 1)
    return blend((parts["average"].module if span else net).cpu().eval(), task)


def blend(net: Net, task: Task) -> Net:
    """In place: the task's share of the way back to the weights that it was trained further from."""
    if task.initial and task.initial_share:
        for name, initial in _at_start(task).state_dict().items():
            if initial.is_floating_point():
                net.state_dict()[name].lerp_(initial, task.initial_share)
    return net


def training_device() -> torch.device:
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_input(pixels: torch.Tensor, device: torch.device) -> torch.Tensor:
    """As `to_batch`, but on the device: a quarter as many bytes must travel there."""
    return (pixels.to(device, non_blocking=True).permute(0, 3, 1, 2) - INPUT_MEAN) / INPUT_SCALE


def _groups(net: Net, task: Task, schedule: Schedule) -> list[dict[str, Any]]:
    factors, groups = task.tuning.rate_factor if task.start else {}, defaultdict(list)
    for name, parameter in net.named_parameters():
        factor = next((factor for part, factor in factors.items() if name.startswith(part)), 1)
        parameter.requires_grad &= factor > 0 and (not schedule.only or name.startswith("net._fc"))
        groups[factor].append(parameter)
    return [{"params": parameters, "lr": factor * schedule.learning_rate} for factor, parameters in groups.items()]


def _loader(task: Task, schedule: Schedule, done: int, device: torch.device) -> DataLoader[tuple[Pixels, Floats]]:
    """A GPU needs several cores to keep it fed; on a processor the network wants them all."""
    workers = min(len(os.sched_getaffinity(0)) - 1, _MOST_LOADERS) if device.type == "cuda" else 0
    task.draw(np.random.default_rng(0))  # sorts the rows into groups once, and not in each process
    batches, steps = _Batches(task, schedule.batch_size), range(done, schedule.steps)
    if not workers:
        return DataLoader(batches, None, sampler=steps)
    return DataLoader(
        batches,
        None,
        sampler=steps,
        num_workers=workers,
        multiprocessing_context="spawn",
        worker_init_fn=_one_thread,
        pin_memory=True,
    )


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(1)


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
    start = task.start or task.initial
    net = build(task.network_def)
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


def _resume(checkpoint: Path, parts: dict[str, Any], steps: int) -> int:
    state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    if state["done"] > steps:
        raise UserError(f"{checkpoint} is already at step {state['done']}. Raise --steps, or delete it to start anew.")
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return int(state["done"])


def _has_bfloat16(device: torch.device) -> bool:
    """Where the processor only emulates bfloat16, it is many times slower than float32."""
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
