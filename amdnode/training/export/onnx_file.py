"""A network as the ONNX file that is served: a UNet in int8, a classifier in float32 on float16 weights."""

import copy
import logging
import warnings
from collections.abc import Sequence
from io import BytesIO

import nncf
import numpy as np
import onnx
import torch
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from onnx.numpy_helper import from_array, to_array
from torch import nn

from amdnode.domain.arrays import INPUT_SCALE, Pixels, to_batch
from amdnode.nets.architectures import Classifier, Net
from amdnode.training.export.rounding import round_weights

_SMALLEST_HALVED = 10_000


def to_onnx(net: Net, images: Sequence[Pixels]) -> onnx.ModelProto:
    """`images` are typical inputs. An EfficientNet's activations do not survive int8."""
    batches = [torch.from_numpy(to_batch([image])) for image in images]
    if isinstance(net, Classifier):
        return _halve_weights(_traced(net, batches[0], any_size=False))
    net = copy.deepcopy(net)
    round_weights(net, batches)
    return _quantise(_traced(net, batches[0], any_size=True), batches)


def _traced(net: nn.Module, batch: torch.Tensor, *, any_size: bool) -> onnx.ModelProto:
    file, sizes = BytesIO(), {"image": {2: "rows", 3: "columns"}} if any_size else None
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter, unlike the newer one, writes no source paths into the file.
        torch.onnx.export(net, (batch,), file, input_names=["image"], dynamic_axes=sizes, dynamo=False)  # type: ignore[arg-type]
    return onnx.load_from_string(file.getvalue())


def _halve_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) > _SMALLEST_HALVED:
            name = tensor.name
            tensor.CopyFrom(from_array(to_array(tensor).astype(np.float16), f"{name}/half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model


def _quantise(model: onnx.ModelProto, batches: list[torch.Tensor]) -> onnx.ModelProto:
    nncf.set_log_level(logging.ERROR)
    settings = nncf.AdvancedQuantizationParameters(
        # Seven-bit weights cannot overflow on processors without VNNI, so results do not depend on the machine.
        overflow_fix=nncf.OverflowFix.ENABLE,
        # The default range is the mean of the images' extremes, and would cut off the strongest lesions.
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
        disable_bias_correction=True,
    )
    dataset = nncf.Dataset(batches, lambda batch: {"image": batch.numpy()})
    spared = nncf.Scope(patterns=["/head/.*"])
    model = nncf.quantize(model, dataset, subset_size=len(batches), ignored_scope=spared, advanced_parameters=settings)
    # The image already is eight bits: on this grid it loses nothing.
    scale = next(node for node in model.graph.node if node.op_type == "QuantizeLinear").input[1]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == scale)
    tensor.CopyFrom(from_array(np.array(1 / INPUT_SCALE, np.float32), scale))
    return model
