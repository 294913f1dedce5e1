"""A bundle's MONAI network in float32: what a GPU runs, and the reference that the exports are held to."""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file

from amdnode.domain.arrays import Floats, Pixels, to_batch
from amdnode.nets.architectures import Net, build
from amdnode.nets.bundle import WEIGHTS, Bundle, is_intact
from amdnode.support.errors import UserError


class Eager:
    def __init__(self, bundle: Bundle, device: str) -> None:
        # By default CUDA's convolutions keep only ten bits of each number.
        torch.backends.cudnn.allow_tf32 = False
        self._net, self._device = load_network(bundle).to(device), device

    def __call__(self, images: Sequence[Pixels]) -> list[Floats]:
        with torch.inference_mode():
            return list(self._net(torch.from_numpy(to_batch(images)).to(self._device).contiguous()).cpu().numpy())


def read_weights(bundle: Bundle) -> dict[str, torch.Tensor]:
    file = bundle.folder / WEIGHTS
    if not file.exists() or not is_intact(bundle.folder, bundle.metadata, WEIGHTS):
        raise UserError(f"{file} is missing, or does not match its checksum. Use an intact bundle.")
    return load_file(file)


def load_network(bundle: Bundle) -> Net:
    net = build(bundle.network)
    net.load_state_dict(read_weights(bundle))
    return net.eval()
