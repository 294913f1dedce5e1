"""A file's fault costs that file alone, and the machine's fault is never blamed on a file."""

import errno
import struct
import subprocess
import sys

import numpy as np
import pytest
from pydicom import uid

from amdnode.domain.images import Bearing
from amdnode.ingest import pixels
from amdnode.ingest.header import Unidentifiable
from amdnode.ingest.study import StudyReader
from testkit import factory

UNDER_A_MEMORY_CAP = """
import resource, sys, pathlib, psutil
from amdnode.ingest.faults import is_machine_fault
from amdnode.ingest.study import StudyReader
for spare_mb in (1, 8, 16, 32, 64, 1000):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (spare_mb << 20), -1))
    try:
        reader = StudyReader([pathlib.Path(sys.argv[1])], {}, lambda _: None)
        print("read" if list(reader.acquisitions()) else "declined")
    except Exception as error:
        print("machine" if is_machine_fault(error) else "other")
"""


@pytest.fixture
def two_eyes(tmp_path):
    study = factory.study()
    return factory.save(tmp_path, factory.photograph("R", **study), factory.photograph("L", **study))


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_file_that_cannot_be_identified_is_declined_alone(two_eyes, spoil):
    spoil(two_eyes[0])
    reader = StudyReader(two_eyes, {}, lambda _: None, ["1.1", "1.2"])
    assert [one.image.laterality for one in reader.acquisitions()] == ["L"]
    assert [(one.sop_instance_uid, one.bearing) for one in reader.declined()] == [("1.1", Bearing.LOST)]
    assert "1.1" in reader.digests()
    with pytest.raises(Unidentifiable):
        StudyReader(two_eyes[:1], {}, lambda _: None)


def test_a_file_that_vanishes_later_is_called_missing(two_eyes):
    reader = StudyReader(two_eyes, {}, lambda _: None)
    two_eyes[0].unlink()
    assert len(list(reader.acquisitions())) == 1
    (declined,) = reader.declined()
    assert (declined.laterality, declined.bearing, "missing" in declined.reason) == ("R", Bearing.LOST, True)


@pytest.mark.parametrize("fault", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
def test_a_fault_of_the_machine_is_raised(two_eyes, monkeypatch, fault):
    def fail(_):
        raise fault

    monkeypatch.setattr(pixels, "read_file", fail)
    with pytest.raises(type(fault)):
        factory.ingest(two_eyes)


@pytest.mark.parametrize("form", ["native", "JPEG", uid.JPEGLSLossless])
def test_a_sound_image_under_a_memory_cap_is_not_declined(tmp_path, form):
    image = factory.photograph(pixels=np.tile(factory.fundus(), (4, 4, 1)))
    if form != "native":
        factory.as_jpeg(image) if form == "JPEG" else image.compress(form)
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, *factory.save(tmp_path, image)]
    outcomes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {*outcomes} == {"machine", "read"}


@pytest.mark.parametrize("element", ["PixelData", "PerFrameFunctionalGroupsSequence", "Rows", "PatientName"])
def test_a_damaged_length_is_not_taken_for_a_lack_of_memory(tmp_path, element):
    image = factory.line()
    image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    (path,) = factory.save(tmp_path, image)
    tag, content = image[element].tag, path.read_bytes()
    length_at = content.index(struct.pack("<HH", tag.group, tag.element)) + 4
    path.write_bytes(content[:length_at] + struct.pack("<I", 4_000_000_000) + content[length_at + 4 :])
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1] != "machine"
