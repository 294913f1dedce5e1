"""Teaches the classifier that judges a B-scan's quality, place and disease."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from amdnode.dataset.tables import PhotoRow, ScanRow
from amdnode.domain.arrays import Pixels, resize
from amdnode.nets.metadata import CLASSIFIER, NetworkDef
from amdnode.oct.staging import lesion_load
from amdnode.oct.standardise import SEGMENT_SHAPE, STAGE_SHAPE, standardise
from amdnode.support.pictures import read_picture
from amdnode.training import augment
from amdnode.training.oct.faults import FAULTS, folded, spoil
from amdnode.training.oct.labels import PRESENT, has_box, standard_fluid, standard_scan
from amdnode.training.oct.lesions import add_atrophy, add_cysts, add_detachment, add_drusen, add_subretinal_fluid
from amdnode.training.oct.task import OctTask
from amdnode.training.task import Example, OperatingTarget, by_collection

_VISIBLE_FLUID_PX = 130
_NERVE_COLUMNS = 25
_CHANGED_ONE_IN = 12  # of the held-out scans
_DISEASES = ("amd", "neovascular", "oedema", "atrophy", "other", "epiretinal_membrane", "hole_or_traction")
_BOXED = ("atrophy", "reticular_pseudodrusen", "hyperreflective_foci")
_HEALTHY: dict[str, float | None] = dict.fromkeys(_DISEASES, 0)
_WET = _HEALTHY | {"amd": 1, "neovascular": 1, "atrophy": None, "epiretinal_membrane": None}
_HOLE = _HEALTHY | {"other": 1, "hole_or_traction": 1, "epiretinal_membrane": None}
# By diagnosis or finding. A collection names one disease a scan, so those that often come with it stay open.
_LABELS: dict[str | None, dict[str, float | None]] = {
    "normal": _HEALTHY,
    "drusen": _HEALTHY | {"amd": 1},
    "amd": _HEALTHY | {"amd": 1},
    "atrophy": _HEALTHY | {"amd": 1, "atrophy": 1},
    "wet": _WET,
    "suspected_wet": _WET | {"neovascular": None},
    "dme": _HEALTHY | {"oedema": 1, "epiretinal_membrane": None},
    "no_dme": {"oedema": 0},
    "epiretinal_membrane": _HEALTHY | {"other": 1, "epiretinal_membrane": 1},
    **dict.fromkeys(("macular_hole", "lamellar_hole", "vitreomacular_traction"), _HOLE),
    "vein_occlusion": _HEALTHY | {"other": 1, "oedema": None},
    "artery_occlusion": _HEALTHY | {"other": 1},
}
# What each change makes of a scan with no AMD.
_BECOMES = {"plain": "normal", "drusen": "drusen", "fluid": "dme", "cysts": "dme", "exudation": "wet"}
_BECOMES |= {"atrophy": "atrophy"}
_DRAWN = _BECOMES.keys() - {"plain"}


def _grey_photograph(row: PhotoRow) -> Pixels:
    return standardise(read_picture(row.image, colour=False))


class OctStage(OctTask):
    name = "oct-stage"
    goals: ClassVar[dict[str, OperatingTarget]] = {
        "amd": OperatingTarget(0.965, 0.97, doubt=0.03, lesions=("mounds",)),
        "neovascular": OperatingTarget(0.99, 0.965, doubt=0.09, lesions=("mounds", "fluid")),
        "oedema": OperatingTarget(0.95, 0.99, doubt=0.02, lesions=("fluid",)),
        "atrophy": OperatingTarget(0.5, 0.997, doubt=0.02, lesions=("atrophy",)),
        "other": OperatingTarget(0.85, 0.995, doubt=0.01),
        "epiretinal_membrane": OperatingTarget(0.7, 0.995, doubt=0.01),
        "hole_or_traction": OperatingTarget(0.8, 0.997, doubt=0.01),
        "unreadable": OperatingTarget(0.97, 0.995),
        "not_oct": OperatingTarget(0.97, 0.999),
        "not_macula": OperatingTarget(0.9, 0.999),
    }
    outputs = tuple(goals)
    input_shape = (1, *STAGE_SHAPE)
    network = NetworkDef.of(CLASSIFIER, frozen_stages=3)
    steps, batch_size, learning_rate, weight_decay, averaged_share = 2800, 16, 6e-4, 0.05, 0.1

    @cached_property
    def _groups(self) -> list[tuple[float, list[tuple[ScanRow, str]]]]:
        normal, plain, boxed = self.having("normal"), self.plain_diabetic, [row for row in self.telling if row.boxes]
        oedema = list(filter(self._shows_fluid, self.having("dme")))
        real = [
            *by_collection(0.2, normal),
            *by_collection(0.16, self.having("wet")),
            *by_collection(0.16, self.having("drusen"), 0.7),
            *by_collection(0.12, oedema),
            (0.008, self.having("suspected_wet")),
            (0.035, boxed),
            *((0.014, [row for row in boxed if has_box(row, kind)]) for kind in _BOXED),
            (0.025, self.having("epiretinal_membrane")),
            (0.018, self.having("macular_hole", "lamellar_hole", "vitreomacular_traction")),
            (0.018, self.having("vein_occlusion", "artery_occlusion")),
        ]
        groups = [
            *((weight, rows, "") for weight, rows in real),
            (0.025, normal, "off-centre"),
            (0.05, plain, "plain"),
            (0.02, self.canvases, "drusen"),
            (0.015, plain, "drusen"),
            (0.008, self.canvases + plain, "fluid"),
            (0.012, [row for row in self.canvases if row.scanner == "bioptigen"] * 4 + plain, "exudation"),
            (0.015, self.canvases + plain, "cysts"),
            (0.012, self.canvases + plain, "atrophy"),
            (0.035, self.telling, "spoilt"),
            (0.015, self.telling, "impostor"),
            (0.02, self._with_nerve, "nerve"),
        ]
        return [(weight, [(row, change) for row in rows]) for weight, rows, change in groups]

    @cached_property
    def _with_nerve(self) -> list[ScanRow]:
        """Wide scans whose nasal end has an ILM but no RPE."""

        def bare(row: ScanRow) -> int:
            ilm, rpe, *_ = np.isnan(self.own_lines(row)[:, :: -1 if row.eye == "R" else 1][:, :70])
            return int(np.sum(rpe & ~ilm))

        return [row for row in self.plain_diabetic if row.eye and bare(row) > _NERVE_COLUMNS]

    @property
    def has_labels(self) -> bool:
        return any(row.diagnosis or row.finding for row in self.corpus.scans)

    def draw(self, rng: Generator) -> Example:
        row, change = self.pick(rng, *self._groups)
        example = self._changed(row, change, rng)
        scan = resize(example.image, *self.input_shape[1:])
        rows, columns = scan.shape
        if change not in ("spoilt", "impostor"):
            if change not in ("off-centre", "nerve") and not row.boxes and rng.random() < 0.08:
                scan = folded(scan, 0, 0.9 if row.diagnosis == "drusen" else 0.7)  # or symmetry would mean healthy
            scan = augment.bend(scan, rng) if rng.random() < 0.25 else scan
            retina = ndimage.uniform_filter1d(scan.mean(axis=1), rows // 9).argmax()
            zoom = np.exp(rng.normal(0.03, (0.12, 0.18))) * (rng.choice([-1, 1]), 1)
            centre = (columns * rng.uniform(0.45, 0.55), retina + rows * rng.uniform(-0.2, 0.2))
            matrix = augment.placement(centre, scan.shape, tuple(zoom), slope=rng.normal(0, 0.1))
            scan = augment.warp(scan, matrix, scan.shape)
        if row.diagnosis == "normal" and not change:  # such easy negatives would flatter a held-out figure
            np.nan_to_num(example.target, copy=False)
        return Example(augment.vary_scanner(scan, rng) if rng.random() < 0.8 else scan, example.target)

    def held_out(self) -> Iterator[Example]:
        rng, plain, with_nerve = np.random.default_rng(0), {*self.plain_diabetic}, {*self._with_nerve}
        for index, row in enumerate(filter(self._shows_fluid, self.telling)):
            changes = ["plain" if row in plain else ""]
            if index % _CHANGED_ONE_IN == 0:
                changes += ["spoilt", "impostor", *(["off-centre"] if row.diagnosis == "normal" else [])]
            if row in with_nerve:
                changes.append("nerve")
            for change in changes:
                example = self._changed(row, change, rng)
                load = lesion_load(self.traced(example.image))
                yield Example(resize(example.image, *self.input_shape[1:]), example.target, load)

    def _changed(self, row: ScanRow, change: str, rng: Generator) -> Example:
        scan = self.cached(standard_scan, row)
        if change == "impostor":
            return Example(self._impostor(scan, rng), self.labels(not_oct=1))
        if change == "spoilt":
            spoilt = standardise(spoil(scan, str(rng.choice(list(FAULTS))), rng))
            return Example(spoilt, self.labels(unreadable=1, not_oct=0))
        if change == "nerve":
            scan = folded(scan[:, :: 1 if row.eye == "R" else -1], rng.uniform(0.58, 0.72), rng.uniform(0.88, 0.98))
            return Example(scan, self.labels(unreadable=0, not_oct=0, not_macula=1, neovascular=0, oedema=0))
        if change == "off-centre":
            # Nearly every training scan crosses the fovea, and nearly every B-scan of a volume misses it.
            scan = folded(scan[:, :: rng.choice([-1, 1])], 0, rng.uniform(0.3, 0.43))
        elif change in _DRAWN:
            scan = self._with_lesions(row, change, rng)
        labels = _LABELS.get(_BECOMES.get(change, row.diagnosis or row.finding), {})
        if row.boxes:
            labels = labels | {"atrophy": has_box(row, "atrophy")}
            labels |= {"neovascular": None, "oedema": None} if has_box(row, "fluid") else {}
        return Example(scan, self.labels(unreadable=0, not_oct=0, not_macula=0, **labels))

    def _with_lesions(self, row: ScanRow, change: str, rng: Generator) -> Pixels:
        sample = self.labelled(row)
        if change == "atrophy":
            return add_atrophy(sample, rng).scan
        if change == "cysts":
            sample = add_cysts(sample, rng)
            return (add_subretinal_fluid(sample, rng) if rng.random() < 0.5 else sample).scan
        if change != "fluid":
            sample = add_drusen(sample, rng, smallest_px=7)
        if change == "exudation":
            sample = add_detachment(sample, rng)
        return (sample if change == "drusen" else add_subretinal_fluid(sample, rng)).scan

    def _shows_fluid(self, row: ScanRow) -> bool:
        return not row.mask or np.sum(self.cached(standard_fluid, row) == PRESENT) > _VISIBLE_FLUID_PX

    def _impostor(self, scan: Pixels, rng: Generator) -> Pixels:
        if self.corpus.photos and rng.random() < 0.5:
            photograph = self.cached(_grey_photograph, self.pick(rng, (1, self.corpus.photos[::10])))
            margin = rng.integers(1, 70)
            return standardise(photograph[margin:-margin, margin:-margin])
        page = augment.impostor(SEGMENT_SHAPE, rng)
        page = augment.inset(page, scan, rng) if rng.random() < 0.5 else page
        return standardise(cv2.cvtColor(page, cv2.COLOR_RGB2GRAY))
