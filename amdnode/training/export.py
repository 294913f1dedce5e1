"""A trained network to a bundle: float16 weights, an int8 ONNX file, and calibration from held-out patients."""

import logging
import warnings
from collections.abc import Callable, Iterable
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

import nncf
import numpy as np
import onnx
import torch
from safetensors.torch import save
from torch import nn

from amdnode import __version__
from amdnode.arrays import Floats, to_batch
from amdnode.errors import UserError
from amdnode.nets.bundle import METADATA, ONNX, WEIGHTS, Calibration, Metadata, checksum
from amdnode.nets.engine import Network
from amdnode.oct.layers import find_lines
from amdnode.training.calibrate import calibrate
from amdnode.training.figures import auc
from amdnode.training.task import Example, Task

_RANGE_EXAMPLES = 24
_SMALLEST_QUANTISED = 10_000  # the small early layers are the sensitive ones, and cost little as they are


def export(
    net: nn.Module, task: Task, steps: int, folder: Path, track: Callable[[Iterable[Example]], Iterable[Example]]
) -> Metadata:
    """Write the bundle. `task` holds the validation patients; every figure is the ONNX file's own."""
    examples = list(track(task.held_out()))
    if not examples:
        raise UserError(f"No validation patient has the labels that {task.name} needs. Add more patients.")
    for name in (METADATA, ONNX):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    state = {name: value.half() if value.is_floating_point() else value for name, value in net.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({name: value.contiguous() for name, value in state.items()}))
    net.load_state_dict(state)
    graph = _to_onnx(net, task)
    onnx.save(_quantise_weights(graph) if task.aims else _quantise_all(graph, examples), folder / ONNX)

    network = Network(folder / ONNX)
    logits = (network.logits(example.image, task.mirror_signs) for example in track(examples))
    calibration, validation = {}, {}
    if task.aims:
        for name, column in zip(task.outputs, np.stack(list(logits)).T, strict=True):
            calibration[name], validation[name] = _calibrate_output(task, name, column, examples)
    else:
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
        mirror_signs=task.mirror_signs,
        calibration=calibration,
        sha256={name: checksum(folder / name) for name in (ONNX, WEIGHTS)},
        recipe={"steps": steps, "batch_size": task.batch_size, "learning_rate": task.learning_rate},
        validation=validation,
    )
    (folder / METADATA).write_text(metadata.model_dump_json(indent=2) + "\n")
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


def _to_onnx(net: nn.Module, task: Task) -> onnx.ModelProto:
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        path = Path(scratch) / "model.onnx"
        # The tracing exporter, unlike the newer one, writes no source paths into the file.
        sizes = {"image": {2: "rows", 3: "columns"}} if not task.aims else None
        example = torch.zeros(1, *task.input_shape)
        torch.onnx.export(net, (example,), path, input_names=["image"], dynamic_axes=sizes, dynamo=False)
        return onnx.load(path)


def _quantise_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Pointwise convolutions as int8, a scale a channel. The activations of an EfficientNet do not survive int8."""
    for tensor in list(model.graph.initializer):
        if list(tensor.dims[2:]) == [1, 1] and np.prod(tensor.dims) > _SMALLEST_QUANTISED:
            weights, name = onnx.numpy_helper.to_array(tensor), tensor.name
            scale = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), 1e-12) / np.float32(127)
            levels = np.round(weights / scale[:, None, None, None]).astype(np.int8)
            tensor.CopyFrom(onnx.numpy_helper.from_array(levels, f"{name}/int8"))
            model.graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}/scale"))
            restore = onnx.helper.make_node("DequantizeLinear", [f"{name}/int8", f"{name}/scale"], [name], axis=0)
            model.graph.node.insert(0, restore)
    return model


def _quantise_all(model: onnx.ModelProto, examples: list[Example]) -> onnx.ModelProto:
    nncf.set_log_level(logging.ERROR)
    sample = examples[:: max(1, len(examples) // _RANGE_EXAMPLES)]
    dataset = nncf.Dataset(sample, lambda example: {"image": to_batch([example.image])})
    # Seven-bit weights cannot overflow on processors without VNNI, so results do not depend on the machine.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    return nncf.quantize(model, dataset, subset_size=len(sample), advanced_parameters=advanced)
