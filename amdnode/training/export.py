"""A trained network to a bundle: float16 weights, an ONNX file, and calibration from held-out patients."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from safetensors.torch import save

from amdnode import __version__
from amdnode.arrays import Floats
from amdnode.nets.architectures import Net
from amdnode.nets.bundle import METADATA, ONNX, WEIGHTS, Calibration, Metadata, checksum, write_metadata
from amdnode.nets.compiled import Compiled
from amdnode.nets.engine import run_network
from amdnode.oct.layers import find_lines
from amdnode.training.calibrate import calibrate
from amdnode.training.figures import auc
from amdnode.training.fit import Schedule
from amdnode.training.onnx_file import to_onnx
from amdnode.training.task import Example, Task

_RANGE_EXAMPLES, _DRAWN_EXAMPLES = 16, 64
Track: TypeAlias = Callable[[Iterable[Example]], Iterable[Example]]


def export(net: Net, task: Task, schedule: Schedule, examples: list[Example], folder: Path, track: Track) -> Metadata:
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
    calibration, validation = {}, {}
    if task.aims:
        for name, column in zip(task.outputs, np.stack(list(logits)).T, strict=True):
            if task.start and schedule.only and name not in schedule.only:
                calibration[name] = task.start.metadata.calibration[name]  # that output has not changed
            else:
                calibration[name], validation[name] = _calibrate_output(task, name, column, examples)
    elif examples:
        parts = np.sum(
            [_agreement(maps, one.target, task.lines) for maps, one in zip(logits, examples, strict=True)], 0
        )
        for index, (name, (amount, size)) in enumerate(zip(task.outputs, parts, strict=True)):
            if size:
                validation[name] = {"error_px" if index < task.lines else "dice": round(float(amount / size), 4)}

    metadata = Metadata(
        name=task.name,
        version=__version__,
        input_shape=task.input_shape,
        outputs=task.outputs,
        site_lesions=task.site_lesions,
        mirror_signs=task.mirror_signs,
        calibration=calibration,
        sha256={name: checksum(folder / name) for name in (ONNX, WEIGHTS)},
        recipe=asdict(schedule) | ({"start": task.start.identity} if task.start else {}),
        validation=validation,
    )
    write_metadata(folder, metadata)
    return metadata


def _calibrate_output(
    task: Task, name: str, logits: Floats, examples: list[Example]
) -> tuple[Calibration, dict[str, float]]:
    aim, target = task.aims[name], np.array([example.target[task.outputs.index(name)] for example in examples])
    known = np.isin(target, (0, 1))
    logits, positive, loads = logits[known], target[known] == 1, [one.load for one in compress(examples, known)]
    table = np.array([[load[lesion] for lesion in aim.lesions] for load in loads])
    fitted = calibrate(logits, table, positive, aim, f"{task.name}, {name}")
    odds = np.array(list(map(fitted.log_odds, logits, loads)))
    counts = {"positives": int(positive.sum()), "negatives": int((~positive).sum())}
    return fitted, {"auc": round(auc(odds, positive), 4), **counts}


def _agreement(logits: Floats, target: Floats, lines: int) -> Floats:
    """For each output, the numerator and denominator of a line's mean error, or of a map's Dice coefficient."""
    marked, true = (logits > 0) & ~np.isnan(target), target > 0.5
    parts = np.column_stack([2 * (marked & true).sum(axis=(1, 2)), marked.sum(axis=(1, 2)) + true.sum(axis=(1, 2))])
    parts = parts.astype(float)
    if lines:
        known = target[:lines].sum(axis=1) > 0.9
        rows = np.nan_to_num(np.tensordot(np.arange(target.shape[1]), target[:lines], (0, 1)))
        errors = np.abs(find_lines(logits[:lines])[0] - rows) * known
        parts[:lines] = np.column_stack([errors.sum(axis=1), known.sum(axis=1)])
    return parts
