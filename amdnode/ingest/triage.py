"""Rules kinds of object out by their headers. The pixels of what is left must still confirm it."""

import re
from collections.abc import Sequence

from pydicom import uid

from amdnode.domain.images import Bearing, Kind, Refusal
from amdnode.ingest.header import Instance, items, numbers, text

_PHOTOGRAPHS = (uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage)
GENERAL_PICTURES = (
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
GRADED_CLASSES = (*_PHOTOGRAPHS, uid.OphthalmicTomographyImageStorage, *GENERAL_PICTURES)
_WIDE_FIELD = "wide-field image; only standard-field colour photographs are graded"
_ANGIOGRAPHY = "OCT angiography; only structural macular OCT is graded"
OTHER_EYE_CLASSES: dict[str, str] = {
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage: _WIDE_FIELD,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage: _WIDE_FIELD,
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage: _ANGIOGRAPHY,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage: _ANGIOGRAPHY,
}
CIRRUS = "Zeiss Cirrus scan in its private format; export it from the device as standard Ophthalmic Tomography"
GREY = "greyscale image; only colour photographs are graded"
# By the later values of Image Type. Heidelberg's RED is infrared.
_LIGHTS = {
    "IR|INFRARED": "infrared image",
    "RED": "infrared or red-light image",
    "FAF.*|AF": "autofluorescence image",
    "BLUE": "blue-light image",
    "REDFREE|GREEN": "red-free image",
    "FA": "fluorescein angiogram",
    "ICGA?": "indocyanine green angiogram",
}
_WIDEST_DEGREES = 70
_GENERAL_MODALITIES = ("", "OT", "SC", "XC", "OP", "OPT")


def expected_kind(instance: Instance) -> Kind:
    """Which models the object is for, or would have been."""
    header = instance.header
    tomography = instance.class_uid == uid.OphthalmicTomographyImageStorage or text(header, "Modality")[:3] == "OPT"
    return Kind.OCT if tomography or is_cirrus_raw(instance) or _is_captured_oct(instance) else Kind.PHOTOGRAPH


def claims_eye(instance: Instance) -> bool:
    """Whether the header itself says that this is a picture of an eye."""
    if instance.class_uid not in GENERAL_PICTURES:
        return instance.class_uid in (*GRADED_CLASSES, *OTHER_EYE_CLASSES)
    says_eye = re.search(r"\b(eye|retina|fundus|macula)", _anatomy(instance))
    return text(instance.header, "Modality") in ("OP", "OPT") or bool(says_eye)


def subject_of(instances: Sequence[Instance]) -> Instance:
    """Of a study's instances, oldest first, the one that the results are filed under: the latest eye image."""
    pictures = [one for one in instances if one.class_uid in GRADED_CLASSES]
    return max(reversed(pictures or instances), key=claims_eye)


def is_cirrus(instance: Instance) -> bool:
    return "CIRRUS" in text(instance.header, "ManufacturerModelName").upper()


def is_cirrus_raw(instance: Instance) -> bool:
    return instance.class_uid == uid.RawDataStorage and is_cirrus(instance)


def admit(instance: Instance) -> None:
    """Raise a Refusal if the header rules the object out."""
    if is_cirrus_raw(instance):
        raise Refusal(CIRRUS, Bearing.LOST)
    if instance.class_uid == uid.RawDataStorage:
        bearing = Bearing.LOST if expected_kind(instance) is Kind.OCT else Bearing.UNRELATED
        raise Refusal("raw data in a maker's private format; export the images as standard DICOM", bearing)
    if instance.class_uid in OTHER_EYE_CLASSES:
        raise Refusal(OTHER_EYE_CLASSES[instance.class_uid])
    if instance.class_uid not in GRADED_CLASSES:
        known = uid.UID(instance.class_uid)
        name = known.name.removesuffix(" Storage") if known.keyword else "private"
        raise Refusal(f"{name} object; only fundus photographs and OCT are graded", Bearing.UNRELATED)
    if instance.class_uid in GENERAL_PICTURES and text(instance.header, "Modality") not in _GENERAL_MODALITIES:
        raise Refusal("picture from another modality; only fundus photographs and OCT are graded", Bearing.UNRELATED)
    (_admit_scan if expected_kind(instance) is Kind.OCT else _admit_photograph)(instance)


def _admit_photograph(instance: Instance) -> None:
    header = instance.header
    image_type = text(header, "ImageType").upper().split("\\")[2:]
    device = _meanings(instance, "AcquisitionDeviceTypeCodeSequence")
    if re.search("external camera|slit lamp|keratoscope", device) or _is_anterior(instance):
        raise Refusal("photograph of the outer eye; only colour fundus photographs are graded")
    degrees = numbers(header, "HorizontalFieldOfView", 1) or (0,)
    if degrees[0] > _WIDEST_DEGREES or any(value.startswith("OPTOMAP") for value in image_type):
        raise Refusal(_WIDE_FIELD)
    if re.search(r"\bIR\b", text(header, "SeriesDescription")) and "COLOR" not in image_type:
        image_type.insert(0, "IR")
    for value in image_type:
        for pattern, light in _LIGHTS.items():
            if re.fullmatch(pattern, value):
                raise Refusal(f"{light}; only colour photographs are graded")
    if text(header, "PhotometricInterpretation").startswith("MONOCHROME"):
        raise Refusal(GREY)
    if instance.frame_count > 1:
        raise Refusal("a sequence of frames; only single photographs are graded", Bearing.LOST)


def _admit_scan(instance: Instance) -> None:
    paths = {text(item, "OphthalmicImageOrientation") for item in instance.groups("OphthalmicFrameLocationSequence")}
    words = f"{_anatomy(instance)} {text(instance.header, 'SeriesDescription').lower()}"
    around_disc = re.search(r"\b(optic (disc|disk|nerve)|onh|rnfl)\b", words) and "macula" not in words
    if "NONLINEAR" in paths or around_disc:
        raise Refusal("optic-nerve or circular scan; only macular OCT is graded")
    if "TRANSVERSE" in paths:
        raise Refusal("en-face OCT image; only B-scans are graded")
    if _is_anterior(instance):
        raise Refusal("OCT of the front of the eye; only macular OCT is graded")


def _is_captured_oct(instance: Instance) -> bool:
    says_oct = re.search(r"\bOCT\b", text(instance.header, "SeriesDescription"))
    grey = text(instance.header, "PhotometricInterpretation").startswith("MONOCHROME")
    return instance.class_uid in GENERAL_PICTURES and grey and bool(says_oct)


def _is_anterior(instance: Instance) -> bool:
    return bool(re.search(r"\b(cornea|anterior|iris|eyelid|conjunctiva)", _anatomy(instance)))


def _anatomy(instance: Instance) -> str:
    return f"{text(instance.header, 'BodyPartExamined').lower()} {_meanings(instance, 'AnatomicRegionSequence')}"


def _meanings(instance: Instance, sequence: str) -> str:
    """Devices use old and even swapped code values, so their wording is the steadier guide."""
    return " ".join(text(item, "CodeMeaning").lower() for item in items(instance.header, sequence))
