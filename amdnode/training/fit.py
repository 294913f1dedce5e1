"""The training loop. It resumes from its checkpoint, and draws the same examples as an unbroken run would."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from monai.losses import DiceLoss
from safetensors.torch import load_file
from torch import nn

from amdnode.arrays import to_batch
from amdnode.errors import UserError
from amdnode.nets.architectures import Classifier, ResNetUnet
from amdnode.nets.bundle import WEIGHTS, Bundle, checksum
from amdnode.training.task import Task

_CHECKPOINT_STEPS = 50
_LINE_WEIGHT = 3
_DICE = DiceLoss(batch=True, smooth_nr=1, smooth_dr=1)


def build(task: Task | type[Task]) -> Classifier | ResNetUnet:
    if task.aims:
        return Classifier(task.input_shape[0], len(task.outputs))
    return ResNetUnet(task.input_shape[0], len(task.outputs), task.resnet_blocks, task.attention)


def fit(
    task: Task, steps: int, checkpoint: Path, report: Callable[[int], None], start: Bundle | None = None
) -> nn.Module:
    """The network after `steps` steps, from `start` or else from ImageNet. `report` is given the steps done."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    net = build(task).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW([p for p in net.parameters() if p.requires_grad], weight_decay=0.02)
    done = _resume(checkpoint, net, optimiser, steps) if checkpoint.exists() else 0
    if done == 0 and start:
        _inherit(net, task, start)
    elif done == 0:
        net.load_imagenet()
    emphasis = torch.tensor([task.emphasis.get(name, 1.0) for name in task.outputs], device=device)
    net.train()
    for step in range(done, steps):
        rng = np.random.default_rng(step)
        torch.manual_seed(step)
        examples = [task.draw(rng) for _ in range(task.batch_size)]
        images = torch.from_numpy(to_batch([example.image for example in examples]))
        targets = torch.from_numpy(np.stack([example.target for example in examples]))
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            logits = net(images.to(device, memory_format=torch.channels_last))
        logits, targets, lines = logits.float(), targets.to(device), task.lines
        loss = masked_loss(logits[:, lines:], targets[:, lines:], emphasis[lines:])
        if lines:
            loss = loss + line_loss(logits[:, :lines], targets[:, :lines])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 2)
        optimiser.param_groups[0]["lr"] = task.learning_rate * _pace((step + 0.5) / steps)
        optimiser.step()
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps:
            state = {"net": net.state_dict(), "optimiser": optimiser.state_dict(), "done": step + 1, "steps": steps}
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
        report(step + 1)
    net = net.cpu().eval()
    if start and task.keep_of_start:
        started = build(task)
        _inherit(started, task, start)
        for value, earlier in zip(net.state_dict().values(), started.state_dict().values(), strict=True):
            if value.is_floating_point():
                value.lerp_(earlier, task.keep_of_start)
    return net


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


def read_weights(bundle: Bundle) -> dict[str, torch.Tensor]:
    file = bundle.folder / WEIGHTS
    if not file.exists() or checksum(file) != bundle.metadata.sha256.get(WEIGHTS):
        raise UserError(f"{file} is missing, or does not match its checksum. Use an intact bundle.")
    return load_file(file)


def _inherit(net: nn.Module, task: Task, start: Bundle) -> None:
    """Take over a bundle's weights. Outputs are matched by name, and new ones start untrained."""
    weights, own = read_weights(start), net.state_dict()
    if weights.keys() != own.keys():
        raise UserError(f"{start.folder} holds another kind of network than {task.name}. Train without --start.")
    for name in list(own)[-2:]:  # the last layer's weights and biases
        inherited = dict(zip(start.metadata.outputs, weights[name], strict=True))
        weights[name] = torch.stack(
            [inherited.get(output, fresh).float().cpu() for output, fresh in zip(task.outputs, own[name], strict=True)]
        )
    net.load_state_dict(weights)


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
