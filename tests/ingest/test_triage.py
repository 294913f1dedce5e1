"""Whatever is not a colour fundus photograph or a macular OCT is declined, for the right reason."""

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from amdnode.domain.images import Bearing, Photograph
from amdnode.ingest.header import identify
from amdnode.ingest.triage import may_be_eye_image
from testkit import factory
from testkit.factory import item
from testkit.tools import shared

SC = uid.SecondaryCaptureImageStorage
PAGE = np.pad(factory.fundus()[::4, ::4], ((200, 200), (200, 200), (0, 0)), constant_values=255)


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
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "REDFREE"]}, "red-free", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "fluorescein", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "ICG"]}, "indocyanine", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FAFGREEN"]}, "autofluorescence", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "IR"]}, "infrared", Bearing.COMPANION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "OPTOMAPPLUS RG"]}, "wide-field", Bearing.LOST),
        ({"HorizontalFieldOfView": 200}, "wide-field", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDescription": "Macula IR"}, "infrared", Bearing.COMPANION),
        ({"pixels": np.dstack([factory.fundus()[..., 1]] * 3)}, "greyscale", Bearing.LOST),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.5"}, "wide-field", Bearing.LOST),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.7"}, "angiography", Bearing.LOST),
        ({"SOPClassUID": SC, "Modality": "OPT", "pixels": PAGE}, "rendered report", Bearing.COMPANION),
        ({"SOPClassUID": SC, "pixels": PAGE[..., [0, 0, 0]]}, "rendered report", Bearing.COMPANION),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, "montage", Bearing.LOST),
        ({"SeriesDescription": "Colour mosaic"}, "montage", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "AUTOFLUORESCENCE"]}, "autofluorescence", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "IRAF"]}, "autofluorescence", Bearing.LOST),
        ({"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDescription": "IR+FA"}, "fluorescein", Bearing.LOST),
        ({"ImageType": ["DERIVED", "PRIMARY", "", "REDFREE"]}, "red-free", Bearing.COMPANION),
        ({"Manufacturer": "Optos"}, "wide-field", Bearing.LOST),
        ({"BodyPartExamined": "CORNEA"}, "outer eye", Bearing.COMPANION),
        ({"SOPClassUID": uid.VideoPhotographicImageStorage}, "video", Bearing.LOST),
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


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": uid.RawDataStorage, "Modality": "OPT"},
        {"SOPClassUID": uid.RawDataStorage, "ManufacturerModelName": "CIRRUS HD-OCT 5000"},
        {"SOPClassUID": "1.2.276.0.99.1", "Modality": "OPT"},
        {"pixels": np.dstack([factory.fundus()[..., 1]] * 3)},
    ],
)
@pytest.mark.parametrize(("side", "bearing"), [("R", "companion"), (None, "companion"), ("L", "lost")])
def test_raw_data_and_grey_images_are_companions_only_of_their_eyes_scan(tmp_path, attributes, side, bearing):
    study = factory.study()
    other = factory.photograph(side, **study, **attributes)
    assert declined(tmp_path, other, factory.line(**study))[0].bearing.value == bearing
    assert declined(tmp_path, other, factory.photograph("R", **study))[0].bearing is Bearing.LOST


@pytest.mark.parametrize(
    ("light", "named", "bearing"), [("REDFREE", True, "companion"), ("REDFREE", False, "lost"), ("FA", True, "lost")]
)
def test_a_localizer_is_a_companion_unless_it_is_an_examination_too(tmp_path, light, named, bearing):
    study = factory.study()
    picture, scan = (
        factory.photograph("R", **study, ImageType=["ORIGINAL", "PRIMARY", "", light]),
        factory.line(**study),
    )
    factory.locate(scan, picture.SOPInstanceUID if named else "1.2", [(5, 0, 5, 99)])
    assert declined(tmp_path, picture, scan)[0].bearing.value == bearing


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": uid.OphthalmicTomographyImageStorage},
        {"SOPClassUID": uid.OphthalmicTomographyImageStorage, "Modality": "OPT"},
        {"SOPClassUID": SC, "Modality": "OPT"},
    ],
)
def test_a_scanners_colour_photograph_is_a_photograph(tmp_path, attributes):
    (acquisition,), _ = factory.ingest(factory.save(tmp_path, factory.photograph(**attributes)))
    assert isinstance(acquisition.image, Photograph)


@pytest.mark.parametrize(
    ("class_uid", "modality", "kept"),
    [
        (SC, "OT", True),
        (SC, "CT", False),
        (uid.RawDataStorage, "OPT", True),
        (uid.RawDataStorage, "MR", False),
        (uid.EncapsulatedPDFStorage, "OPT", False),
        (uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage, "OP", True),
    ],
)
def test_the_start_of_a_header_tells_what_can_never_matter(tmp_path, class_uid, modality, kept):
    (path,) = factory.save(tmp_path, factory.photograph(SOPClassUID=class_uid, Modality=modality))
    assert may_be_eye_image(identify(path)) is kept
