"""Scanners' exports, built here from the formats' open descriptions, give the volume that went into them."""

import struct
from datetime import date, datetime
from io import BytesIO

import numpy as np
import pytest
from eyepy.core.utils import to_vol_intensity
from PIL import Image

from amdnode.domain.images import Refusal
from amdnode.ingest.inputs import find_inputs
from testkit import factory

COUNT, ROWS, COLUMNS = 21, 320, 128
ROW_MM, WIDTH_MM, STEP_MM = 0.004, 6.0, 0.25
FRAMES = 8 * factory.numbered_frames(COUNT, ROWS, COLUMNS)
TICKS = int((datetime(2024, 5, 6, 9) - datetime(1601, 1, 1)).total_seconds()) * 10**7
RASTER = [(1, 7 - STEP_MM * number, 1 + WIDTH_MM, 7 - STEP_MM * number) for number in range(COUNT)]


def vol(path, lines=RASTER, pattern=3):
    start = b"HSF-OCT-103", COLUMNS, COUNT, ROWS, WIDTH_MM / COLUMNS, STEP_MM, ROW_MM, 8, 8, 1, 1, 30, 0, b"OS"
    born = (date(1950, 1, 1) - date(1899, 12, 30)).days
    rest = TICKS, pattern, 256, b"1", b"", 1, b"ID-4711", born, 1, b"", born + 27000
    content = struct.pack("<12s3I3d2I2dId4sQiI16s16sI24sdI24sd", *start, *rest).ljust(2048 + 64, b"\0")
    for frame, line in zip(FRAMES, lines, strict=True):
        content += struct.pack("<12sI4d", b"HSF-BS-103", 256, *line).ljust(256, b"\0")
        content += to_vol_intensity(frame).astype("<f4").tobytes()
    path.write_bytes(content)


def xml(path, side="L", end="End"):
    def point(name, x, y):
        return f"<{name}><Coord><X>{x}</X><Y>{y}</Y></Coord></{name}>"

    images = ""
    for number, (frame, line) in enumerate(zip(FRAMES, RASTER, strict=True)):
        Image.fromarray(frame).convert("RGB").save(path.with_name(f"{number}.tif"))
        images += (
            f"<Image><ImageType><Type>OCT</Type></ImageType><OphthalmicAcquisitionContext><Width>{COLUMNS}</Width>"
            f"<ScaleX>{WIDTH_MM / COLUMNS}</ScaleX><ScaleY>{ROW_MM}</ScaleY>"
            f"{point('Start', *line[:2])}{point(end, *line[2:])}</OphthalmicAcquisitionContext>"
            f"<ImageData><ExamURL>file:///C:\\export\\{number}.tif</ExamURL></ImageData></Image>"
        )
    day = "<StudyDate><Date><Year>2024</Year><Month>5</Month><Day>6</Day></Date></StudyDate>"
    series = f"<Series><Laterality>{side}</Laterality>{images}</Series>"
    path.write_text(f"<HEDX><BODY><Patient><Study>{day}{series}</Study></Patient></BODY></HEDX>")


def e2e(path):
    """A chunk of folders for each B-scan. Its samples are floats with 6 bits of exponent and 10 of mantissa."""
    listing = struct.pack("<12sI20x", b"MDbData", 100)
    content = struct.pack("<12sI20x", b"CMDb", 100) + listing + bytes(16)
    for number, (frame, line) in enumerate(zip(FRAMES, RASTER, strict=True)):
        mantissa, exponent = np.frexp(to_vol_intensity(frame))
        samples = ((exponent + 62) << 10 | ((2 * mantissa - 1) * 1024).astype(int)).astype("<u2").tobytes()
        stated = ROWS, COLUMNS, *np.divide(line, 0.2896), ROW_MM, COLUMNS, COUNT, number, 3, TICKS
        folders = [
            (10004, 2 * number, struct.pack("<4x2I4f8xf20x4I12xQ", *stated).ljust(428, b"\0")),
            (1 << 30, 2 * number, struct.pack("<5I", len(samples), 35652097, frame.size, ROWS, COLUMNS) + samples),
            *([] if number else [(11, -1, bytes(14) + b"L")]),
        ]
        content += listing + struct.pack("<I12x", len(folders))
        start, data = len(content) + 44 * len(folders), b""
        for kind, slice_id, item in folders:
            described = struct.pack("<I4x4i4xI4x", len(item), 1, 1, 1, slice_id, kind)
            content += struct.pack("<2I", len(content), start + len(data)) + described
            data += struct.pack("<12s12x", b"MDbData") + described + item
        content += data
    path.write_bytes(content)


def fda(path):
    def chunk(name, content):
        return bytes([len(name)]) + name + struct.pack("<I", len(content)) + content

    images = struct.pack("<B6I", 2, 0, 0, COLUMNS, ROWS, COUNT, 0)
    for frame in FRAMES:
        Image.fromarray(frame).save(stream := BytesIO(), "JPEG2000")
        images += struct.pack("<I", len(stream.getvalue())) + stream.getvalue()
    scan = struct.pack("<12x3d", WIDTH_MM, STEP_MM * COUNT, 1000 * ROW_MM)
    chunks = chunk(b"@CAPTURE_INFO_02", b"\1\0") + chunk(b"@PARAM_SCAN_04", scan) + chunk(b"@IMG_JPEG", images)
    path.write_bytes(b"FOCTFDA" + bytes(8) + chunks + b"\0")


def read(folder):
    (one,) = find_inputs([folder], lambda *skipped: pytest.fail(str(skipped)))
    (study,) = one.open()
    return factory.ingest(study.files)


@pytest.mark.parametrize("write", [vol, xml, e2e, fda])
def test_an_export_gives_its_bscans_side_and_spacing(tmp_path, write):
    write(tmp_path / f"scan.{write.__name__}")
    (acquisition,), _ = read(tmp_path)
    scan = acquisition.image
    assert np.abs(np.array(scan.frames, int) - FRAMES).max() <= 1
    assert scan.laterality == "L"
    assert scan.spacing_mm == pytest.approx((ROW_MM, WIDTH_MM / COLUMNS), rel=1e-4)
    assert scan.raster.across_mm == pytest.approx(STEP_MM * np.arange(COUNT), rel=1e-4)


@pytest.mark.parametrize("write", [vol, xml, e2e, fda])
def test_an_export_that_is_cut_short_is_named(tmp_path, write):
    write(path := tmp_path / f"scan.{write.__name__}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Refusal, match="damaged"):
        read(path)


def test_a_vol_gives_the_day_and_the_age_but_not_the_patient(tmp_path):
    vol(tmp_path / "scan.vol")
    subject = read(tmp_path)[1].subject
    assert (subject.taken.date(), subject.age_years) == (date(2024, 5, 6), 74)
    assert (subject.patient, subject.identity.birth_date) == ("", "")


def test_a_radial_vol_samples_no_volume(tmp_path):
    spokes = 3 * np.exp(1j * np.linspace(0, 3, COUNT))
    vol(tmp_path / "scan.vol", [(4 - end.real, 4 - end.imag, 4 + end.real, 4 + end.imag) for end in spokes], 5)
    assert read(tmp_path)[0][0].image.raster is None


def test_an_xml_of_no_side_is_not_the_left_eyes(tmp_path):
    xml(tmp_path / "scan.xml", side="")
    assert read(tmp_path)[0][0].image.laterality is None


@pytest.mark.parametrize(("write", "circle"), [(vol, {"pattern": 2}), (xml, {"end": "Center"})])
def test_a_circular_scan_is_declined(tmp_path, write, circle):
    write(tmp_path / f"scan.{write.__name__}", **circle)
    acquisitions, reader = read(tmp_path)
    assert not acquisitions
    assert "circular" in reader.declined()[0].reason
