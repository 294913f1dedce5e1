"""Reads a header tolerantly: a value that is absent, empty or malformed is simply not there."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID

from amdnode.domain.images import Laterality
from amdnode.domain.visits import Patient
from amdnode.ingest.faults import is_machine_fault, is_unreadable
from amdnode.ingest.reading import read_file

if TYPE_CHECKING:
    from amdnode.domain.arrays import Pixels

type Head = tuple[bytes, UID]  # the first bytes of a data set, and its transfer syntax
MANUFACTURER = "amdnode"
_LAST_IDENTITY_TAG = 0x00200062  # Image Laterality
_RESULT_MODALITIES = ("SEG", "SR", "DOC", "OT")
_PLAIN = re.compile(rb"([\w .,^/:-]*)\0?")  # one value, and the same in every character set
_UIDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
# Converters write the day of conversion as the later ones.
_MOMENTS = ("Acquisition", "Study", "Series", "Content")
_TIME_ZONES = timedelta(hours=26)
_EARLIEST_DAY = date(1981, 1, 1)  # a clock that has lost its setting starts before this, or on the day below
_RESET_DAY = date(2000, 1, 1)


class Unidentifiable(Exception):
    """A file is not DICOM, or does not say which study it belongs to."""


@dataclass(frozen=True, eq=False)
class Instance:
    """A DICOM file, with at least the part of its header that names the patient, the study and the object."""

    path: Path
    header: Dataset
    # For what is no DICOM file, such as a picture or a dataset in memory. The header is then whole.
    read_frames: Callable[[], list[Pixels]] | None = None

    @property
    def uid(self) -> str:
        return text(self.header, "SOPInstanceUID")

    @property
    def class_uid(self) -> str:
        return text(self.header, "SOPClassUID")

    @property
    def series_uid(self) -> str:
        return text(self.header, "SeriesInstanceUID")

    @property
    def study_uid(self) -> str:
        return text(self.header, "StudyInstanceUID")

    @property
    def patient(self) -> str:
        return text(self.header, "PatientID") or text(self.header, "PatientName")

    @property
    def identity(self) -> Patient:
        born = day(self.header, "PatientBirthDate")
        names = {"id": "PatientID", "issuer": "IssuerOfPatientID"}
        return Patient(**{name: text(self.header, key) for name, key in names.items()}, birth_date=str(born or ""))

    @property
    def device(self) -> str:
        keywords = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber")
        return " ".join(filter(None, (text(self.header, keyword) for keyword in keywords)))

    @property
    def taken(self) -> datetime | None:
        """When the image was made, by the first of its dates that can be true."""
        earliest = max(day(self.header, "PatientBirthDate") or _EARLIEST_DAY, _EARLIEST_DAY)
        believable = (
            moment
            for moment in self._stated_moments()
            if earliest <= moment.date() != _RESET_DAY and moment <= datetime.now() + _TIME_ZONES
        )
        return next(believable, None)

    @property
    def clock_is_wrong(self) -> bool:
        """Whether it is dated, but only in the future or before the patient or the device existed."""
        return self.taken is None and any(self._stated_moments())

    def _stated_moments(self) -> Iterator[datetime]:
        stamp = text(self.header, "AcquisitionDateTime")
        stated = [(stamp[:8], stamp[8:])]
        stated += [(text(self.header, f"{name}Date"), text(self.header, f"{name}Time")) for name in _MOMENTS]
        for written_day, written_time in stated:
            if when := _parse_day(written_day):
                clock = re.match(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-5]\d)?", written_time)
                hour, minute, second = map(int, clock.groups("0")) if clock else (0, 0, 0)
                yield datetime.combine(when, time(hour, minute, second))

    @property
    def is_own_result(self) -> bool:
        return text(self.header, "Manufacturer") == MANUFACTURER and text(self.header, "Modality") in _RESULT_MODALITIES

    @property
    def frame_count(self) -> int:
        return max(1, int((numbers(self.header, "NumberOfFrames", 1) or (1,))[0]))

    @property
    def laterality(self) -> Laterality | None:
        """The side, if all the attributes that state one agree."""
        stated = {text(self.header, "ImageLaterality"), text(self.header, "Laterality")}
        stated |= {text(anatomy, "FrameLaterality") for anatomy in self.groups("FrameAnatomySequence")}
        right, left = bool(stated & {"R", "OD"}), bool(stated & {"L", "OS"})
        return None if right == left else "R" if right else "L"

    @property
    def age_years(self) -> int | None:
        born, seen = day(self.header, "PatientBirthDate"), (self.taken or datetime.now()).date()
        if born and born < seen:
            return seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day))
        stated = re.fullmatch(r"(\d{1,3})Y", text(self.header, "PatientAge"))
        return int(stated[1]) if stated else None

    def groups(self, keyword: str) -> Iterator[Dataset]:
        """Every item of a functional group, shared or per frame."""
        for holder in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for functional_groups in items(self.header, holder):
                yield from items(functional_groups, keyword)

    def frame_numbers(self, index: int, group: str, keyword: str, count: int) -> tuple[float, ...] | None:
        """A frame's attribute from its own functional group, the shared one, or the top level."""
        holders = [
            *items(self.header, "PerFrameFunctionalGroupsSequence", index),
            *items(self.header, "SharedFunctionalGroupsSequence"),
        ]
        places = [item for holder in holders for item in items(holder, group)] + [self.header]
        return next(filter(None, (numbers(place, keyword, count) for place in places)), None)


type Source = Path | Instance  # a DICOM file, or anything else with a header made for it


def identify(path: Path, head: Head | None = None) -> Instance:
    """The start of the header alone, so that a file damaged further on can still be filed and declined."""
    try:
        if not (header := head and _from_head(*head)):
            header = read_file(path, stop_when=_is_past_identity, defer_size=1 << 16)
    except Exception as error:  # pydicom raises many kinds of error on damaged input
        if is_machine_fault(error):
            raise
        problem = "it is missing or cannot be read" if is_unreadable(error) else "it is not a readable DICOM file"
        raise Unidentifiable(problem) from error
    return identified(Instance(path, header))


def identified(instance: Instance) -> Instance:
    """The same instance, if it has the UIDs by which it is filed."""
    header = instance.header
    if faulty := [keyword for keyword in _UIDS if not (uid := text(header, keyword)) or "\\" in uid]:
        raise Unidentifiable(f"it has no single {faulty[0]}")
    return instance


def _from_head(start: bytes, syntax: UID) -> Dataset | None:
    """None if the bytes end too soon. It takes a fifth of the time of reading the file."""
    with suppress(Exception):
        stream = BytesIO(start)
        header = read_dataset(stream, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=_is_past_identity)
        return header if stream.tell() < len(start) else None
    return None


def _is_past_identity(tag: int, _vr: str | None, _length: int) -> bool:
    return int(tag) > _LAST_IDENTITY_TAG


def text(dataset: Dataset, keyword: str) -> str:
    tag, is_text = _described(keyword)
    if (element := dataset.get_item(tag, keep_deferred=True)) is None:
        return ""
    if is_text and isinstance(element, RawDataElement) and (plain := _PLAIN.fullmatch(element.value or b"\xff")):
        return plain[1].decode().strip()  # a tenth of the time that pydicom takes
    return "\\".join(str(part).strip() for part in _values(dataset, keyword))


def numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    try:
        values = tuple(float(part) for part in _values(dataset, keyword))
    except TypeError, ValueError:
        return None
    return values if len(values) == count and all(map(math.isfinite, values)) else None


def day(dataset: Dataset, keyword: str) -> date | None:
    return _parse_day(text(dataset, keyword))


def _parse_day(written: str) -> date | None:
    try:
        return date.fromisoformat(written.replace(".", ""))
    except ValueError:
        return None


def items(dataset: Dataset, keyword: str, index: int | None = None) -> list[Dataset]:
    """A sequence's items, or only the one at `index`."""
    sequence = _values(dataset, keyword)
    return [item for item in (sequence if index is None else sequence[index : index + 1]) if isinstance(item, Dataset)]


@cache
def _described(keyword: str) -> tuple[BaseTag, bool]:
    return Tag(keyword), dictionary_VR(keyword) in ("CS", "DA", "LO", "PN", "SH", "TM", "UI")


def _values(dataset: Dataset, keyword: str) -> Any:
    try:
        element = dataset[_described(keyword)[0]]
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - values are parsed on access, and a malformed one can raise anything
        return []
    return element.value if element.VR == "SQ" or element.VM > 1 else [element.value] * element.VM
