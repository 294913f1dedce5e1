"""A trained network to a bundle: float16 weights, an ONNX file, and calibration from held-out patients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from inspect import getdoc, getmodule
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from safetensors.torch import save
from scipy.special import expit, logit

from amdnode import __version__
from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats
from amdnode.evaluation.metrics import auc
from amdnode.nets.architectures import Net
from amdnode.nets.bundle import METADATA, ONNX, WEIGHTS, checksum, write_configs
from amdnode.nets.compiled import Compiled
from amdnode.nets.engine import Model, run_network
from amdnode.nets.metadata import Calibration, DataFormat, Metadata, OperatingPoint
from amdnode.oct.layers import find_lines
from amdnode.support.errors import UserError
from amdnode.training.export.calibrate import LEAST_TO_CALIBRATE, calibrate
from amdnode.training.export.onnx_file import to_onnx
from amdnode.training.fit import Schedule
from amdnode.training.folds import Answers
from amdnode.training.fundus.referral import with_operating_points
from amdnode.training.task import Example, Likelihood, Task

_RANGE_EXAMPLES, _DRAWN_EXAMPLES = 16, 64
LEAST_NEW_DICE = 0.25
type Metrics = dict[str, dict[str, float]]  # by output, then by name
type Track = Callable[[Iterable[Example]], Iterable[Example]]


def export(
    net: Net,
    task: Task,
    schedule: Schedule,
    examples: list[Example],
    folder: Path,
    track: Track,
    folds: Sequence[Answers] = (),
) -> Metadata:
    """Write the bundle. Every figure is the ONNX file's own, on `examples`, which are of held-out patients."""
    for name in (METADATA, ONNX):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    state = {name: value.half() if value.is_floating_point() else value for name, value in net.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({name: value.contiguous() for name, value in state.items()}))
    net.load_state_dict(state)
    # The drawn ones bring the lesions and the looks that a few validation patients lack.
    rng = np.random.default_rng(0)
    typical = examples[:: max(1, len(examples) // _RANGE_EXAMPLES)] + [task.draw(rng) for _ in range(_DRAWN_EXAMPLES)]
    onnx.save(to_onnx(net, [example.image for example in typical]), folder / ONNX)

    network = Compiled(folder / ONNX, threads=0)
    logits = (run_network(network, example.image, task.mirror_signs) for example in track(examples))
    if task.goals:
        table = np.stack(list(logits))
        calibration, validation = _calibrated(task, schedule, table, examples)
    else:
        calibration, validation = {}, _measured(task, logits, examples)
    origins = {"start": task.start, "initial": task.initial}
    metadata = Metadata(
        name=task.name,
        version=__version__,
        **described(task),
        site_lesions=task.site_lesions(),
        mirror_signs=task.mirror_signs,
        calibration=calibration,
        operating_points=_inherited_points(task.start.metadata, calibration) if task.start else {},
        sha256={name: checksum(folder / name) for name in (ONNX, WEIGHTS)},
        recipe=asdict(schedule) | {key: one.identity for key, one in origins.items() if one} | task.teachers,
        validation=validation,
    )
    plain = [(one.row, index, one.load) for index, one in enumerate(examples) if isinstance(one.row, PhotoRow)]
    if plain and not task.start:
        rows, indices, loads = zip(*plain, strict=True)
        metadata = with_operating_points(metadata, [Answers(rows, table[list(indices)], loads), *folds])
    write_configs(folder, metadata, task.network_def)
    return metadata


def described(task: Task) -> dict[str, Any]:
    """The keys that MONAI asks of a bundle's metadata."""
    return {
        "task": f"{'Classification' if task.goals else 'Segmentation'} of {', '.join(task.outputs)}",
        "description": getdoc(getmodule(task)),
        "monai_version": version("monai"),
        "pytorch_version": version("torch").partition("+")[0],
        "numpy_version": version("numpy"),
        "required_packages_version": {"amdnode": __version__, "safetensors": version("safetensors")},
        "network_data_format": DataFormat.of(task.input_shape, task.outputs, maps=not task.goals),
        "background_kept": task.background_kept,
    }


def _calibrated(
    task: Task, schedule: Schedule, logits: Floats, examples: list[Example]
) -> tuple[dict[str, Calibration], Metrics]:
    calibration, metrics = dict(task.start.metadata.calibration if task.start else {}), {}
    targets, margins = np.stack([example.target for example in examples]), _former_margins(task, examples)
    for name in schedule.only or task.outputs:  # the others have not changed
        index, goal = task.outputs.index(name), task.goals[name]
        known = np.isin(targets[:, index], (0, 1))
        own, positive = logits[known, index], targets[known, index] == 1
        least_auc = goal.least_auc if isinstance(goal, Likelihood) else 0
        if task.start and name not in calibration:
            continue
        if least_auc and not task.start and (positive.sum() < LEAST_TO_CALIBRATE or auc(own, positive) < least_auc):
            continue
        loads = [example.load for example in compress(examples, known)]
        table = np.array([[load[lesion] for lesion in goal.lesions] for load in loads])
        former = margins[name][known] if margins else None
        calibration[name] = calibrate(own, table, positive, goal, f"{task.name}, {name}", former)
        odds = np.array(list(map(calibration[name].log_odds, own, loads, strict=True)))
        counts = {"positives": int(positive.sum()), "negatives": int((~positive).sum())}
        metrics[name] = {"auc": round(auc(odds, positive), 4), **counts}
    return calibration, metrics


def _inherited_points(start: Metadata, calibration: dict[str, Calibration]) -> dict[str, OperatingPoint]:
    """Each threshold keeps its distance from the default one. The figures no longer hold."""

    def moved(name: str, edge: float) -> float:
        shift = logit(calibration[name].absent_below) - logit(start.calibration[name].absent_below)
        return min(float(expit(logit(edge) + shift)), calibration[name].present_from)

    return {
        point: OperatingPoint(
            absent_below={name: moved(name, edge) for name, edge in own.absent_below.items()}, validation={}
        )
        for point, own in start.operating_points.items()
    }


def _former_margins(task: Task, examples: list[Example]) -> dict[str, Floats]:
    if not task.start:
        return {}
    model = Model(task.start)
    answers = [(model.maps(example.image), example.load) for example in examples]
    return {
        name: np.array([fit.log_odds(float(maps[name]), load) for maps, load in answers]) - logit(fit.absent_below)
        for name, fit in task.start.metadata.calibration.items()
    }


def _measured(task: Task, logits: Iterable[Floats], examples: list[Example]) -> Metrics:
    parts, shown = np.zeros((len(task.outputs), 2)), np.zeros(len(task.outputs), bool)
    for maps, example in zip(logits, examples, strict=True):
        parts += _agreement(maps, example.target, task.lines)
        shown |= (example.target > 0).any(axis=(1, 2))
    metrics = {
        name: {"error_px" if index < task.lines else "dice": round(float(amount / size), 4)}
        for index, (name, (amount, size)) in enumerate(zip(task.outputs, parts, strict=True))
        if size and shown[index]
    }
    # A lesion that was not learnt would be reported as absent in every eye.
    for name in (lesion.name for lesion in task.corpus.lesions if lesion.name in task.outputs):
        if (dice := metrics.get(name, {}).get("dice", 0)) < LEAST_NEW_DICE:
            found = f"its Dice coefficient on validation patients is {dice:.2f}, and {LEAST_NEW_DICE} is the least"
            raise UserError(f"{task.name} has not learnt {name}: {found}. Raise --steps, or add outlines.")
    return metrics


def _agreement(logits: Floats, target: Floats, lines: int) -> Floats:
    """For each output, the numerator and denominator of a line's mean error, or of a map's Dice coefficient."""
    marked, true = (logits > 0) & ~np.isnan(target), target > 0.5
    shared, summed = (marked & true).sum(axis=(1, 2)), marked.sum(axis=(1, 2)) + true.sum(axis=(1, 2))
    parts = np.column_stack([2 * shared, summed]).astype(float)
    if lines:
        known = target[:lines].sum(axis=1) > 0.9
        rows = np.nan_to_num(np.tensordot(np.arange(target.shape[1]), target[:lines], (0, 1)))
        errors = np.abs(find_lines(logits[:lines])[0] - rows) * known
        parts[:lines] = np.column_stack([errors.sum(axis=1), known.sum(axis=1)])
    return parts
