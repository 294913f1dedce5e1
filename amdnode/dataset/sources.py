"""The eye images under some paths, whether DICOM or plain pictures, with the segmentations that belong to them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import cv2
from pydicom.misc import is_dicom

from amdnode.domain.images import OctScan, Photograph
from amdnode.ingest.colours import is_grey
from amdnode.ingest.folders import files_under
from amdnode.ingest.header import Instance, Unidentifiable, identify, text
from amdnode.ingest.study import Acquisition, StudyReader
from amdnode.support.errors import UserError
from amdnode.support.pictures import SUFFIXES, read_picture


@dataclass(frozen=True)
class Source:
    path: Path
    image: Photograph | OctScan
    known: dict[str, list[str]]  # what a row of grades may call it, by column
    facts: dict[str, str] = field(default_factory=dict)  # from its header, by column
    taken: date | None = None
    frames: Sequence[tuple[str, int]] = ()  # each one's instance, and its place there; -1 if it is the only one
    segmentations: Sequence[Instance] = ()  # all of its study's
    may_bear_text: bool = True


class Sources:
    """Files are sorted into studies first, and each study's images are decoded as they are asked for."""

    def __init__(self, paths: Sequence[Path], masks: set[Path], skip: Callable[[Path, str], None]) -> None:
        self._skip = skip
        self._pictures: list[Path] = []
        self._studies: dict[str, list[Instance]] = defaultdict(list)
        for file in files_under(paths):
            if file.suffix.lower() in SUFFIXES and not is_dicom(file):
                if file.resolve() not in masks:
                    self._pictures.append(file)
                continue
            try:
                instance = identify(file)
                self._studies[instance.study_uid].append(instance)
            except Unidentifiable as problem:
                skip(file, str(problem))

    def __iter__(self) -> Iterator[Source]:
        for path in self._pictures:
            try:
                pixels = read_picture(path, colour=True)
            except UserError:
                self._skip(path, "it is no readable picture")
                continue
            image = OctScan([cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)]) if is_grey(pixels) else Photograph(pixels)
            yield Source(path, image, {"image": _names(path)})
        for instances in self._studies.values():
            segmentations = [one for one in instances if text(one.header, "Modality") == "SEG"]
            if images := [one.path for one in instances if one not in segmentations and not one.is_own_result]:
                study = StudyReader(images, {}, lambda _: None)
                yield from (_from_dicom(acquisition, segmentations) for acquisition in study.acquisitions())
                for declined in study.declined():
                    self._skip(study.instances[declined.sop_instance_uid].path, declined.reason)


def _from_dicom(acquisition: Acquisition, segmentations: list[Instance]) -> Source:
    instances = acquisition.layout.instances
    first, header = instances[0], instances[0].header
    known = {
        "image": [name for one in instances for name in (one.uid, *_names(one.path))],
        "patient": [text(header, "PatientID")],
        "accession": [text(header, "AccessionNumber")],
        "study": [first.study_uid],
    }
    facts = {
        "patient": first.patient,
        "study": first.study_uid,
        "eye": first.laterality,
        "age": first.age_years,
        "sex": text(header, "PatientSex"),
        "camera": f"{text(header, 'Manufacturer')} {text(header, 'ManufacturerModelName')}".strip(),
    }
    return Source(
        first.path,
        acquisition.image,
        {key: [value for value in values if value] for key, values in known.items()},
        {key: str(value) for key, value in facts.items() if value},
        first.taken and first.taken.date(),
        [(one.instance.uid, one.index if one.instance.frame_count > 1 else -1) for one in acquisition.layout.frames],
        segmentations,
        may_bear_text=text(header, "BurnedInAnnotation") != "NO",
    )


def _names(path: Path) -> list[str]:
    """With and without its suffix, and with any number of its folders."""
    parts = path.absolute().parts
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    return [str(name) for tail in tails for name in (tail, tail.with_suffix(""))]
