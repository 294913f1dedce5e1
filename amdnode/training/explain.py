"""A scan's layers as numbers, and class activation maps: where the UNet's encoder looked when it outlined lesions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from pydicom.misc import is_dicom

from amdnode.domain.arrays import Floats, Pixels, resize, to_batch
from amdnode.domain.images import OctScan, Refusal
from amdnode.domain.lesions import FLUIDS
from amdnode.grading.files import shipped_protocol
from amdnode.ingest.folders import find_studies
from amdnode.ingest.study import StudyReader
from amdnode.nets.architectures import ResNetUnet
from amdnode.nets.eager import load_network
from amdnode.nets.engine import Models
from amdnode.oct.analysis import analyse_scan
from amdnode.oct.elevations import ALONG_BSCANS, heights, resting_gap
from amdnode.oct.grid import grid_of
from amdnode.oct.layers import LAYERS, trace
from amdnode.oct.standardise import standardise
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture


def scans_in(paths: Sequence[Path]) -> Iterator[tuple[str, OctScan]]:
    pictures = [path for path in paths if path.is_file() and not is_dicom(path)]
    yield from ((str(path), OctScan([read_picture(path, colour=False)])) for path in pictures)
    for instances in find_studies(path for path in paths if path not in pictures)[0].values():
        for acquisition in StudyReader([one.path for one in instances], {}, lambda _: None).acquisitions():
            if isinstance(acquisition.image, OctScan):
                yield str(acquisition.layout.instances[0].path), acquisition.image


class Explainer:
    def __init__(self, models: Models) -> None:
        self._models, self._net = models, load_network(models["oct-segment"].bundle)
        self._outputs = models["oct-segment"].bundle.metadata.outputs

    def save(self, scan: OctScan, numbers: Iterable[int], folder: Path) -> None:
        try:
            layers = analyse_scan(scan, self._models, shipped_protocol().disc_diameter_um).layers
        except Refusal as refusal:
            raise UserError(f"Cannot explain this scan: {refusal.reason}.") from None
        assert layers is not None
        assert isinstance(self._net, ResNetUnet)
        folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(folder / "layers.npz", ilm=layers[:, 0], rpe=layers[:, 1], bm=layers[:, 2])
        for number in numbers:
            frame = scan.frames[number - 1]
            activation = activation_map(self._net, self._outputs, standardise(frame, grid_of(scan).shape))
            Image.fromarray(_picture(frame, activation)).save(folder / f"activation-{number:03}.png", compress_level=1)


def activation_map(net: ResNetUnet, outputs: Sequence[str], scan: Pixels) -> Floats:
    """LayerCAM, from 0 to 1, summed over the stages. The class is the lesions; with none, it is the RPE."""

    def maps(part: Pixels) -> dict[str, Floats]:
        logits = net(torch.from_numpy(to_batch([part])))[0].detach().numpy()
        return {name: resize(plane, *part.shape) for name, plane in zip(outputs, logits, strict=True)}

    found = trace(scan, maps)
    raised = heights(found.gap[None], resting_gap(found.gap), ALONG_BSCANS)[0] > 0
    columns = np.flatnonzero(raised | (not raised.any() and not found.fluid.any()))
    stages = net.encode(torch.from_numpy(to_batch([scan])))
    logits = torch.nn.functional.interpolate(net.decode(stages), scan.shape, mode="bilinear")[0]
    evidence = logits[LAYERS.index("rpe"), found.lines[1, columns].round().astype(int), columns].sum()
    evidence = (
        evidence + logits[[outputs.index(one.name) for one in FLUIDS]].amax(0)[torch.from_numpy(found.fluid > 0)].sum()
    )
    total = np.zeros(scan.shape, np.float32)
    for stage, gradient in zip(stages, torch.autograd.grad(evidence, stages), strict=True):
        share = (gradient.relu() * stage).sum(1)[0].detach().numpy()
        total += resize(share / max(float(share.max()), 1e-9), *scan.shape)
    return total / max(float(total.max()), 1e-9)


def _picture(frame: Pixels, activation: Floats) -> Pixels:
    levels = (255 * resize(activation, *frame.shape)).astype(np.uint8)
    return cv2.addWeighted(
        cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB),
        0.55,
        cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1],
        0.7,
        0,
    )
