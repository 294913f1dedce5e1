"""Sorts whatever a user points at into things to analyse: DICOM studies, pictures, volumes and vendor exports."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path, PureWindowsPath

import numpy as np
from pydicom import Dataset
from pydicom.misc import is_dicom

from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.images import Laterality, Refusal
from amdnode.domain.visits import Patient
from amdnode.ingest import pictures, vendors
from amdnode.ingest.colours import is_blank, is_grey
from amdnode.ingest.folders import files_under
from amdnode.ingest.header import Instance, Source, Unidentifiable, identified, identify
from amdnode.ingest.pixels import decode_dataset
from amdnode.ingest.triage import subject_rank
from amdnode.support.pictures import SUFFIXES

type Spacing = tuple[float, float, float]  # in mm: between rows, between columns and between B-scans
_LEAST_VOLUME = 3  # B-scans
# Neighbours in 60 real volumes correlated by 0.66 or more, and different eyes' B-scans mostly by less than this.
_LEAST_CORRELATION = 0.6
_SIDES: dict[str, Laterality] = {"right": "R", "od": "R", "left": "L", "os": "L"}
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class InputStudy:
    uid: str
    files: Sequence[Source]
    sources: dict[str, Path]  # what the user gave, by SOP Instance UID

    @property
    def shapes(self) -> set[tuple[int | None, int | None]] | None:
        """Its images' rows and columns, if they are known without opening a file."""
        headers = [one.header for one in self.files if isinstance(one, Instance)]
        return {(one.get("Rows"), one.get("Columns")) for one in headers} if len(headers) == len(self.files) else None


@dataclass(frozen=True)
class Input:
    """It is small until it is opened. Only a vendor's export can hold several studies."""

    name: Path
    files: Sequence[Path]  # all on the disk that its result depends on
    open: Callable[[], list[InputStudy]]  # may raise a Refusal
    patient: Patient | None = None  # only DICOM names one
    is_stack: bool = False  # several pictures that were taken for one volume


def find_inputs(
    given: Iterable[Path | Dataset],
    skip: Callable[[Path, str], None],
    *,
    leave_out: Callable[[Path], bool] = lambda _: False,
    lines: bool = False,
    spacing_mm: Spacing | None = None,
) -> list[Input]:
    """DICOM studies by date, then the rest by name. With `lines`, no folder of B-scans is taken for a volume."""
    paths: list[Path] = []
    dicom = _DicomStudies(skip)
    for number, one in enumerate(given, 1):
        if isinstance(one, Path):
            paths.append(one)
        else:
            dicom.add(Path(f"dataset {number}"), one)
    named, exports, images = set(paths), [], []
    for file in files_under(paths):
        if leave_out(file.resolve()) or (file.name.startswith(".") and file not in named):
            continue
        if vendors.is_export(file):
            exports.append(file)
        elif file.suffix.lower() in SUFFIXES and not _is_dicom(file):
            images.append(file)
        else:
            dicom.add(file)
    others = [Input(file, [file, *_pictures_of(file)], partial(_open_export, file)) for file in exports]
    exported = {file for one in others for file in one.files}
    images = [file for file in images if file not in exported]
    spaced = bool(spacing_mm and spacing_mm[2])
    for volume in [] if lines else _volumes([file for file in images if file not in named], spaced=spaced):
        others.append(Input(volume[0].parent, volume, partial(_open_volume, volume, spacing_mm), is_stack=True))
    stacked = {file for one in others for file in one.files}
    others += [Input(file, [file], partial(_open_picture, file, spacing_mm)) for file in images if file not in stacked]
    return dicom.inputs() + sorted(others, key=lambda one: one.name)


class _DicomStudies:
    """It keeps no header: ten thousand of them would take much memory."""

    def __init__(self, skip: Callable[[Path, str], None]) -> None:
        self._skip = skip
        self._files: dict[str, list[tuple[str, Path, Source]]] = defaultdict(list)
        self._subjects: dict[str, tuple[tuple[bool, bool], datetime, Patient]] = {}

    def add(self, name: Path, dataset: Dataset | None = None) -> None:
        try:
            if dataset is None:
                instance = identify(name)
            else:
                instance = identified(Instance(name, dataset, partial(decode_dataset, dataset)))
        except Unidentifiable as problem:
            self._skip(name, str(problem))
            return
        if instance.is_own_result:
            return
        uid, rank = instance.study_uid, subject_rank(instance)
        self._files[uid].append((instance.uid, name, name if dataset is None else instance))
        if uid not in self._subjects or rank >= self._subjects[uid][0]:
            self._subjects[uid] = rank, instance.taken or datetime.min, instance.identity

    def inputs(self) -> list[Input]:
        found = []
        for uid in sorted(self._files, key=lambda uid: self._subjects[uid][1]):
            uids, names, files = zip(*self._files[uid], strict=True)
            study = InputStudy(uid, files, dict(zip(uids, names, strict=True)))
            on_disk = [file for file in files if isinstance(file, Path)]
            found.append(Input(names[0], on_disk, partial(list, [study]), self._subjects[uid][2]))
        return found


def _is_dicom(file: Path) -> bool:
    with suppress(OSError):
        return is_dicom(file)
    return False


def _pictures_of(export: Path) -> list[Path]:
    """Heidelberg's XML names the B-scans and the localizer beside it."""
    if export.suffix.lower() != ".xml":
        return []
    addresses = re.findall(r"<ExamURL>([^<>]*)<", export.read_text("utf-8", "replace"))
    return [export.parent / PureWindowsPath(address).name for address in addresses]


def _volumes(files: Sequence[Path], *, spaced: bool) -> Iterator[list[Path]]:
    """Grey pictures of one size, in one folder, whose names differ in one number: in the order of that number.

    They must look like one eye's, unless the user has stated the distance between them.
    """
    alike: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for file in files:
        alike[file.parent, _NUMBER.sub("0", file.name)].append(file)
    for group in alike.values():
        if len(group) >= _LEAST_VOLUME and (numbers := _frame_numbers(group)):
            ordered = [file for _, file in sorted(zip(numbers, group, strict=True))]
            if (previews := _bscan_previews(ordered)) and (spaced or not _are_of_different_eyes(previews)):
                yield ordered


def _frame_numbers(files: Sequence[Path]) -> Sequence[int]:
    places = zip(*([int(number) for number in _NUMBER.findall(file.stem)] for file in files), strict=True)
    varying = [numbers for numbers in places if len(set(numbers)) > 1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(files) else ()


def _bscan_previews(files: Sequence[Path]) -> list[Pixels]:
    """Empty unless all are single grey pictures of one size.

    A damaged file stays in its volume, which is then declined: without it, the volume could look healthy.
    """
    shapes, previews = set(), []
    for file in files:
        with suppress(Refusal):
            if not is_grey(pixels := pictures.preview(file)) or pictures.page_count(file) > 1:
                return []
            shapes.add(pixels.shape)
            previews.append(resize(pixels[..., 1], 64, 32))
    return previews if len(shapes) == 1 else []


def _are_of_different_eyes(bscans: Sequence[Pixels]) -> bool:
    """By the median correlation of neighbours, each pair at the shift in depth that fits it best."""
    centred = [bscan - bscan.mean() for bscan in bscans if np.ptp(bscan)]
    spectra = [np.fft.rfft(bscan / np.linalg.norm(bscan), axis=0) for bscan in centred]
    correlations = [np.fft.irfft((one * other.conj()).sum(axis=1)).max() for one, other in pairwise(spectra)]
    return bool(correlations and np.median(correlations) < _LEAST_CORRELATION)


def _open_export(file: Path) -> list[InputStudy]:
    return [_study(instances, file) for instances in vendors.read_export(file)]


def _open_volume(files: Sequence[Path], spacing_mm: Spacing | None) -> list[InputStudy]:
    numbers = np.array(_frame_numbers(files))
    steps = (numbers - numbers[0]) / np.diff(numbers).min()
    side = _side_in(files[0].stem) or _side_in(files[0].resolve().parent.name)
    return [_study([_bscans(files, steps.tolist(), side, spacing_mm)], files[0].parent)]


def _open_picture(file: Path, spacing_mm: Spacing | None) -> list[InputStudy]:
    """A file that cannot be read goes on as a photograph, so that it is declined in a result of its own."""
    with suppress(Refusal):
        if is_grey(pixels := pictures.preview(file)) and not is_blank(pixels):
            return [_study([_bscans([file], range(pictures.page_count(file)), _side_in(file.stem), spacing_mm)], file)]
    return [_study([pictures.wrap_photograph(file, study=str(file.resolve()), laterality=_side_in(file.stem))], file)]


def _bscans(
    files: Sequence[Path], steps: Sequence[float], side: Laterality | None, spacing_mm: Spacing | None
) -> Instance:
    return pictures.wrap_bscans(
        files,
        study=str(files[0].resolve()),
        laterality=side,
        spacing_mm=spacing_mm and spacing_mm[:2],
        across_mm=spacing_mm and [step * spacing_mm[2] for step in steps],
    )


def _side_in(name: str) -> Laterality | None:
    sides = {_SIDES[word] for word in re.findall("[a-z]+", name.lower()) if word in _SIDES}
    return sides.pop() if len(sides) == 1 else None


def _study(instances: list[Instance], source: Path) -> InputStudy:
    return InputStudy(instances[0].study_uid, instances, {instance.uid: source for instance in instances})
