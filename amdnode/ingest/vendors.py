"""OCT scanners' own exports as instances: Heidelberg VOL, XML and E2E, and Topcon FDA."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from amdnode.domain.arrays import Pixels, Point
from amdnode.domain.images import Bearing, Laterality, Refusal
from amdnode.ingest.faults import declining
from amdnode.ingest.header import Instance
from amdnode.ingest.pictures import decimal, item, new_header
from amdnode.ingest.pixels import MOST_FILE_BYTES

_SIDES: dict[str, Laterality] = {"OD": "R", "OS": "L", "R": "R", "L": "L"}
_FDA_SIDES: dict[bytes, Laterality] = {b"\0": "R", b"\1": "L"}
_HEIDELBERG = "Heidelberg Spectralis"
_CIRCULAR_PATTERN = 2
_E2E_BSCAN = 0x02200201
_MM_PER_DEGREE = 0.2896  # in an eye of medium length; E2E states widths only as angles
_LEAST_FDA_RASTER = 20  # B-scans; line, cross and radial patterns have fewer


def is_export(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() in _READERS
    with suppress(OSError), path.open("rb") as file:
        return b"<HEDX" in file.read(4096)
    return False


def read_export(path: Path) -> list[list[Instance]]:
    """Its studies. Nothing that names the patient is taken from it."""
    with declining(f"it is damaged, or is no {path.suffix[1:].upper()} export of an OCT scanner"):
        if path.stat().st_size > MOST_FILE_BYTES:
            raise Refusal(f"too large: the limit is {MOST_FILE_BYTES:,} bytes", Bearing.LOST)
        if not (studies := _READERS[path.suffix.lower()](path)):
            raise Refusal("it holds no B-scan")
        return studies


def _read_vol(path: Path) -> list[list[Instance]]:
    from eyepy.core.utils import from_vol_intensity
    from eyepy.io.he import HeVolReader

    stated = HeVolReader(path).parsed_file
    header = _header(path, "", _SIDES.get(stated.scan_position), (stated.scale_y, stated.scale_x), _HEIDELBERG)
    _date(header, stated.exam_time, stated.dob)
    lines = [((one.start_x, one.start_y), (one.end_x, one.end_y)) for one in stated.bscans]
    _locate(header, lines, circular=stated.scan_pattern == _CIRCULAR_PATTERN)
    return [[_instance(path, header, [from_vol_intensity(one.data.copy()) for one in stated.bscans])]]


def _read_xml(path: Path) -> list[list[Instance]]:
    from eyepy.io.he.xml_reader import HeXmlReader, get_xml_root

    get_xml_root.cache_clear()  # it goes by the path alone, and the file may have changed
    reader = HeXmlReader(path)
    if len(reader.xml_root.findall(".//Study/Series")) > 1:  # eyepy would stack them, whatever their side
        raise Refusal("it holds several series; export each by itself", Bearing.LOST)
    stated, bscans = reader.parsed_values, reader.bscan_meta
    side = _SIDES.get(reader.xml_root.findtext(".//Series/Laterality"))  # eyepy takes an unknown side for the left
    header = _header(path, "", side, (stated["scale_y"], stated["scale_x"]), _HEIDELBERG)
    _date(header, stated["visit_date"], stated["dob"])
    lines = [(one["start_pos"], one["end_pos"]) for one in bscans]
    # A circle is stated by a point on it and its centre, which may stand in the place of the end.
    if None in lines[0][1] or math.dist(*lines[0]) < 0.5 * stated["size_x"] * stated["scale_x"]:
        _locate(header, [(start, start) for start, _ in lines], circular=True)
    else:
        _locate(header, lines, circular=False)
    frames = [_grey(path.with_name(Path(one["scan_name"]).name)) for one in bscans]
    return [[_instance(path, header, frames)]]


def _read_e2e(path: Path) -> list[list[Instance]]:
    from eyepy.io.he import HeE2eReader

    with HeE2eReader(path) as reader:
        studies = [list(_e2e_scans(path, str(number), study)) for number, study in enumerate(reader.studies)]
    return [scans for scans in studies if scans]


def _e2e_scans(path: Path, study_name: str, study: Any) -> Iterator[Instance]:
    from eyepy.io.he.e2e_format import TypesEnum

    for series in study.series.values():
        if not (slices := [one for one in series.slices.values() if TypesEnum.bscanmeta in one.folders]):
            continue  # an en-face image
        first, frames = slices[0].get_meta(), [_e2e_bscan(one.folders[TypesEnum.image]) for one in slices]
        if len(frames) < first["n_bscans"]:  # eyepy reads a file that is cut short as far as it goes
            raise ValueError("B-scans are missing")
        lines = [(one.get_meta()["start_pos"], one.get_meta()["end_pos"]) for one in slices]
        spacing = first["scale_y"], math.dist(*lines[0]) * _MM_PER_DEGREE / frames[0].shape[1]
        sides = (_SIDES.get(chr(one.data.laterality)) for one in series.folders.get(TypesEnum.laterality, ()))
        header = _header(path, study_name, next(sides, None), spacing, _HEIDELBERG, str(series.id))
        _date(header, first["acquisitionTime"], None)
        _locate(header, lines, circular=first["scan_pattern"] == _CIRCULAR_PATTERN)
        yield _instance(path, header, frames)


def _e2e_bscan(images: list[Any]) -> Pixels:
    """A sample is a float with 6 bits of exponent and 10 of mantissa. eyepy reads the mantissa backwards."""
    from eyepy.core.utils import from_e2e_intensity

    for content in (image.get_bytes() for image in images):
        kind, rows, columns = struct.unpack_from("<4xI4x2I", content)
        if kind == _E2E_BSCAN:
            samples = np.frombuffer(content, "<u2", rows * columns, 20).reshape(rows, columns).astype(np.int32)
            return from_e2e_intensity(np.ldexp(1 + (samples & 1023) / 1024, (samples >> 10) - 63))
    raise ValueError("a B-scan has no image")


def _read_fda(path: Path) -> list[list[Instance]]:
    """eyepy leaves FDA to OCT-Converter, which fails under NumPy 2.3 and later, and it drops the side."""
    chunks = dict(_fda_chunks(path))
    images = BytesIO(chunks[b"@IMG_JPEG"])
    (count,) = struct.unpack("<17xI4x", images.read(25))
    frames = [_grey(BytesIO(images.read(*struct.unpack("<I", images.read(4))))) for _ in range(count)]
    width_mm, span_mm, row_um = struct.unpack_from("<12x3d", chunks.get(b"@PARAM_SCAN_04", bytes(36)))
    capture = chunks.get(b"@CAPTURE_INFO_02") or chunks.get(b"@CAPTURE_INFO", b"")
    side = _FDA_SIDES.get(capture[:1])
    header = _header(path, "", side, (row_um / 1000, width_mm / frames[0].shape[1]), "Topcon")
    if count >= _LEAST_FDA_RASTER:
        header.SpacingBetweenSlices = decimal(span_mm / count)
    return [[_instance(path, header, frames)]]


def _fda_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """After 15 bytes of header, each has a name and a content, with their lengths before them."""
    file = BytesIO(path.read_bytes())
    if not file.read(15).startswith(b"FOCT"):
        raise ValueError("not an FDA file")
    while name := file.read(int.from_bytes(file.read(1))):
        yield name, file.read(*struct.unpack("<I", file.read(4)))


def _grey(source: Path | BytesIO) -> Pixels:
    with Image.open(source) as image:
        return np.asarray(image.convert("L"))


def _header(
    path: Path, study: str, side: Laterality | None, spacing_mm: tuple[float, float], device: str, series: str = ""
) -> Dataset:
    header = new_header(series, f"{path.resolve()} {study}", side, spacing_mm, device=device)
    header.SOPClassUID, header.Modality = uid.OphthalmicTomographyImageStorage, "OPT"
    return header


def _date(header: Dataset, examined: str, born: str | None) -> None:
    """The birth date gives the age, and is not kept."""
    header.StudyDate = f"{datetime.fromisoformat(examined):%Y%m%d}".zfill(8)
    if born and datetime.fromisoformat(born).year > 1900:  # an earlier one stands for unknown
        dated = item(StudyDate=header.StudyDate, PatientBirthDate=f"{datetime.fromisoformat(born):%Y%m%d}")
        if (age := Instance(Path(), dated).age_years) is not None:
            header.PatientAge = f"{age:03}Y"


def _locate(header: Dataset, lines: Sequence[tuple[Point, Point]], *, circular: bool) -> None:
    """Each line's ends are x and y on the localizer, in any unit."""
    header.PerFrameFunctionalGroupsSequence = [
        item(
            OphthalmicFrameLocationSequence=[
                item(
                    ReferenceCoordinates=[*start[::-1], *end[::-1]],
                    OphthalmicImageOrientation="NONLINEAR" if circular else "LINEAR",
                )
            ]
        )
        for start, end in lines
    ]


def _instance(path: Path, header: Dataset, frames: list[Pixels]) -> Instance:
    header.NumberOfFrames, (header.Rows, header.Columns) = len(frames), frames[0].shape
    if len({frame.shape for frame in frames}) > 1:
        raise ValueError("the B-scans differ in size")
    return Instance(path, header, partial(list, frames))


_READERS = {".vol": _read_vol, ".xml": _read_xml, ".e2e": _read_e2e, ".fda": _read_fda}
