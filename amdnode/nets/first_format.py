"""Reads the bundles that amdnode 0.1.0 wrote. They name no network: it follows from the model's name."""

from typing import Any

from amdnode.nets.metadata import CLASSIFIER, UNET, DataFormat, Metadata, NetworkDef

_UNET_BLOCKS = {
    "fundus-landmarks": [1, 1, 1, 1],
    "fundus-segment": [1, 2, 1],
    "fundus-site": [1, 2, 1],
    "oct-segment": [1, 1, 1, 1],
}


def described(fields: dict[str, Any]) -> tuple[Metadata, NetworkDef]:
    shape, outputs, blocks = fields["input_shape"], fields["outputs"], _UNET_BLOCKS.get(fields["name"])
    data_format = DataFormat.of(shape, outputs, maps=bool(blocks))
    network = NetworkDef.of(UNET, blocks=blocks, attention="gates") if blocks else NetworkDef.of(CLASSIFIER)
    metadata = Metadata.model_validate(fields | {"network_data_format": data_format})
    return metadata, network.with_channels(shape[0], len(outputs))
