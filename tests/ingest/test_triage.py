"""Whatever is not a colour fundus photograph or a macular OCT is declined, for the right reason."""

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from amdnode.domain.images import Bearing
from testkit import factory
from testkit.factory import item
from testkit.tools import shared

SC = uid.SecondaryCaptureImageStorage


def declined(folder, *images):
    return factory.ingest(factory.save(folder, *images))[1].declined()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("anterion_op_external_eye", "outer eye"),
        ("heyex_raw_data", "raw data"),
        ("spectralis_op_blue", "blue-light"),
        ("spectralis_op_ir_jpegll", "infrared"),
    ],
)
def test_real_heidelberg_headers(tmp_path, name, reason):
    header = Dataset.from_json(shared(f"headers/{name}.json").read_text(), lambda *_: b"")
    header.file_meta = FileMetaDataset(header.group_dataset(2))
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    del header[:0x00030000]
    (result,) = declined(tmp_path, header)
    assert reason in result.reason


@pytest.mark.parametrize(
    ("attributes", "reason", "bearing"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "REDFREE"]}, "red-free", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "fluorescein", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "ICG"]}, "indocyanine", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FAFGREEN"]}, "autofluorescence", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "IR"]}, "infrared", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "OPTOMAPPLUS RG"]}, "wide-field", Bearing.COMPANION),
        ({"HorizontalFieldOfView": 200}, "wide-field", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDescription": "Macula IR"}, "infrared", Bearing.COMPANION),
        ({"pixels": np.dstack([factory.fundus()[..., 1]] * 3)}, "greyscale", Bearing.COMPANION),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.5"}, "wide-field", Bearing.COMPANION),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.7"}, "angiography", Bearing.COMPANION),
        ({"SOPClassUID": SC, "Modality": "OPT"}, "rendered report", Bearing.COMPANION),
        ({"SOPClassUID": uid.RawDataStorage, "ManufacturerModelName": "CIRRUS HD-OCT 5000"}, "Cirrus", Bearing.LOST),
        ({"SOPClassUID": uid.EncapsulatedPDFStorage, "Modality": "OPT"}, "PDF", Bearing.UNRELATED),
        ({"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}, "CT Image", Bearing.UNRELATED),
        ({"SOPClassUID": SC, "Modality": "US"}, "another modality", Bearing.UNRELATED),
    ],
)
def test_other_kinds_of_object(tmp_path, attributes, reason, bearing):
    (result,) = declined(tmp_path, factory.photograph(**attributes))
    assert reason in result.reason
    assert result.bearing is bearing


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"},
        {"SOPClassUID": SC, "Modality": "OT", "ImageType": None},
        {"SeriesDescription": "FIRST PAIR", "ImageType": ["ORIGINAL", "PRIMARY"], "HorizontalFieldOfView": 45},
        {"AcquisitionDeviceTypeCodeSequence": [item(CodeValue="", CodeMeaning=None)]},
    ],
)
def test_photographs_in_every_class_are_admitted(tmp_path, attributes):
    assert declined(tmp_path, factory.photograph(**attributes)) == []


def test_a_circular_scan_is_no_macular_volume(tmp_path):
    image = factory.scan()
    for groups in image.PerFrameFunctionalGroupsSequence:
        groups.OphthalmicFrameLocationSequence = [item(OphthalmicImageOrientation="NONLINEAR")]
    assert "optic-nerve" in declined(tmp_path, image)[0].reason


def test_scrambled_cirrus_jpeg_2000_is_named(tmp_path):
    image = factory.with_stream(factory.scan(ManufacturerModelName="Cirrus"), bytes(range(256)), uid.JPEG2000)
    assert "Cirrus" in declined(tmp_path, image)[0].reason


@pytest.mark.parametrize(
    ("attributes", "side"),
    [
        ({"ImageLaterality": None, "Laterality": "L"}, "L"),
        ({"ImageLaterality": "R", "Laterality": "B"}, "R"),
        ({"ImageLaterality": "R", "Laterality": "L"}, None),
        ({"ImageLaterality": "U"}, None),
        (
            {
                "ImageLaterality": None,
                "SharedFunctionalGroupsSequence": [item(FrameAnatomySequence=[item(FrameLaterality="L")])],
            },
            "L",
        ),
    ],
)
def test_laterality_comes_from_any_attribute_unless_they_conflict(tmp_path, attributes, side):
    (acquisition,), _ = factory.ingest(factory.save(tmp_path, factory.scan(**attributes)))
    assert acquisition.image.laterality == side


def test_an_unreadable_capture_counts_only_beside_eye_images(tmp_path):
    study = factory.study()
    capture = factory.photograph(**study, SOPClassUID=SC, Modality="OT", PixelData=b"\0\0")
    assert declined(tmp_path, capture)[0].bearing is Bearing.UNRELATED
    assert declined(tmp_path, capture, factory.photograph("R", **study))[0].bearing is Bearing.LOST
