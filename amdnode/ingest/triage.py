"""Rules kinds of object out by their headers. The pixels of what is left must still confirm it."""

import re
from collections.abc import Sequence

from pydicom import uid

from amdnode.domain.images import OUTER_EYE, Bearing, Kind, Refusal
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
REPORT = "a rendered report or a document; only fundus photographs and B-scans are graded"
_RAW_DATA = "raw data in a maker's private format; export the images as standard DICOM"
_VIDEOS = (uid.VideoPhotographicImageStorage, uid.VideoEndoscopicImageStorage, uid.VideoMicroscopicImageStorage)
# By the later values of Image Type, or by a word of Series Description.
_EXAMINATIONS = {
    r"FAF\w*|(B|G|N?IR)?AF|AUTO-?FLUO\w*": "autofluorescence image",
    r"F?FA|FLUORESCEIN": "fluorescein angiogram",
    r"ICGA?": "indocyanine green angiogram",
}
_FILTERS = {r"BLUE": "blue-light image", r"RED[ -]?FREE|GREEN": "red-free image"}
_MONTAGE = r"\b(MONTAGE|MOSAIC|PANORAMA)"
_WIDEST_DEGREES = 70
_GENERAL_MODALITIES = ("", "OT", "SC", "XC", "OP", "OPT")


class ScanCompanion(Refusal):
    """What comes with an OCT scan. Where its eye has no scan, it is an examination of its own, and is lost."""


class MaybeLocalizer(Refusal):
    """A companion if a scan names it as its localizer, and otherwise lost."""


def expected_kind(instance: Instance) -> Kind:
    """Which models the object is for, or would have been."""
    modality = text(instance.header, "Modality")
    # Some converters file their photographs under the tomography class.
    photograph = modality == "OP" and instance.frame_count == 1
    tomography = modality[:3] == "OPT" or (
        instance.class_uid == uid.OphthalmicTomographyImageStorage and not photograph
    )
    return Kind.OCT if tomography or is_cirrus_raw(instance) or _is_captured_oct(instance) else Kind.PHOTOGRAPH


def claims_eye(instance: Instance) -> bool:
    """Whether the header itself says that this is a picture of an eye."""
    if instance.class_uid not in GENERAL_PICTURES:
        return instance.class_uid in (*GRADED_CLASSES, *OTHER_EYE_CLASSES)
    says_eye = re.search(r"\b(eye|retina|fundus|macula)", _anatomy(instance))
    return text(instance.header, "Modality") in ("OP", "OPT") or bool(says_eye)


def may_be_eye_image(instance: Instance) -> bool:
    """False if, by the start of its header, the object can never bear on an eye's referral."""
    modality = text(instance.header, "Modality")
    if instance.class_uid in GENERAL_PICTURES:
        return modality in _GENERAL_MODALITIES
    if instance.class_uid == uid.RawDataStorage:
        return expected_kind(instance) is Kind.OCT
    if instance.class_uid in _VIDEOS or not uid.UID(instance.class_uid).keyword:
        return modality in ("OP", "OPT")
    return claims_eye(instance)


def subject_of(instances: Sequence[Instance]) -> Instance:
    """Of a study's instances, oldest first, the one that the results are filed under: the latest eye image."""
    return max(reversed(instances), key=subject_rank)


def subject_rank(instance: Instance) -> tuple[bool, bool]:
    return instance.class_uid in GRADED_CLASSES, claims_eye(instance)


def is_cirrus(instance: Instance) -> bool:
    return "CIRRUS" in text(instance.header, "ManufacturerModelName").upper()


def is_cirrus_raw(instance: Instance) -> bool:
    return instance.class_uid == uid.RawDataStorage and is_cirrus(instance)


def admit(instance: Instance) -> None:
    """Raise a Refusal if the header rules the object out."""
    if not may_be_eye_image(instance):
        raise Refusal(_why_unrelated(instance), Bearing.UNRELATED)
    if instance.class_uid in OTHER_EYE_CLASSES:
        raise Refusal(OTHER_EYE_CLASSES[instance.class_uid], Bearing.LOST)
    if instance.class_uid in _VIDEOS:
        raise Refusal("a video; only single photographs are graded", Bearing.LOST)
    if instance.class_uid not in GRADED_CLASSES:
        raise ScanCompanion(CIRRUS if is_cirrus(instance) else _RAW_DATA)
    (_admit_scan if expected_kind(instance) is Kind.OCT else _admit_photograph)(instance)


def _why_unrelated(instance: Instance) -> str:
    if instance.class_uid == uid.RawDataStorage:
        return _RAW_DATA
    known = uid.UID(instance.class_uid)
    name = f"{known.name.removesuffix(' Storage') if known.keyword else 'private'} object"
    what = "picture from another modality" if instance.class_uid in GENERAL_PICTURES else name
    return f"{what}; only fundus photographs and OCT are graded"


def _admit_photograph(instance: Instance) -> None:
    header = instance.header
    image_type, described = text(header, "ImageType").upper().split("\\"), text(header, "SeriesDescription").upper()
    device = _meanings(instance, "AcquisitionDeviceTypeCodeSequence")
    if re.search("external camera|slit lamp|keratoscope", device) or _is_anterior(instance):
        raise Refusal(OUTER_EYE, Bearing.COMPANION)
    degrees = numbers(header, "HorizontalFieldOfView", 1) or (0,)
    if degrees[0] > _WIDEST_DEGREES or re.search(
        r"\b(OPTOMAP|OPTOS\b)", " ".join([*image_type, instance.device.upper()])
    ):
        raise Refusal(_WIDE_FIELD, Bearing.LOST)
    if re.search(_MONTAGE, " ".join([*image_type, described])):
        raise Refusal("a montage of several fields; only single colour photographs are graded", Bearing.LOST)
    _admit_light(instance, image_type, described)
    # A general class also holds reports, which only the pixels give away.
    if instance.class_uid not in GENERAL_PICTURES and _is_monochrome(instance):
        raise ScanCompanion(GREY)
    if instance.frame_count > 1:
        raise Refusal("a sequence of frames; only single photographs are graded", Bearing.LOST)


def _admit_light(instance: Instance, image_type: list[str], described: str) -> None:
    """Only white light is graded. Heidelberg's RED is infrared."""
    lights = image_type[2:]
    if "COLOR" not in lights and not re.search(r"\bCOLOU?R\b", described):
        # In a description AF can be autofocus, and a colour's name anything.
        words = re.findall(r"RED[ -]FREE|AUTO-FLUO|[A-Z]+", described)
        lights += [word for word in words if word not in ("AF", "RED", "GREEN", "BLUE")]

    def named(table: dict[str, str]) -> str | None:
        found = (name for pattern, name in table.items() if any(re.fullmatch(pattern, light) for light in lights))
        return next((f"{name}; only colour photographs are graded" for name in found), None)

    if reason := named(_EXAMINATIONS):
        raise Refusal(reason, Bearing.LOST)
    if "COLOR" not in lights and re.search("fluorescein|indocyanin", _meanings(instance, "ContrastBolusAgentSequence")):
        raise Refusal("angiogram; only colour photographs are graded", Bearing.LOST)
    if reason := named(_FILTERS):
        # A derived one is a channel of the colour photograph beside it.
        raise Refusal(reason, Bearing.COMPANION) if image_type[0] == "DERIVED" else MaybeLocalizer(reason)
    if reason := named({"N?IR|INFRARED": "infrared image", "RED": "infrared or red-light image"}):
        raise Refusal(reason, Bearing.COMPANION)


def _admit_scan(instance: Instance) -> None:
    paths = {text(item, "OphthalmicImageOrientation") for item in instance.groups("OphthalmicFrameLocationSequence")}
    words = f"{_anatomy(instance)} {text(instance.header, 'SeriesDescription').lower()}"
    around_disc = re.search(r"\b(optic (disc|disk|nerve)|onh|rnfl)\b", words) and "macula" not in words
    if _is_anterior(instance):
        raise Refusal("OCT of the front of the eye; only macular OCT is graded", Bearing.COMPANION)
    if "NONLINEAR" in paths or around_disc or re.search(r"\b(circle|circular|concentric)\b", scan_pattern(instance)):
        # A general class with these words is the device's report on that scan.
        bearing = Bearing.COMPANION if instance.class_uid in GENERAL_PICTURES else Bearing.LOST
        raise Refusal("optic-nerve or circular scan; only macular OCT is graded", bearing)
    if "TRANSVERSE" in paths:
        raise ScanCompanion("en-face OCT image; only B-scans are graded")


def scan_pattern(instance: Instance) -> str:
    """All that the header says of it in words, in small letters."""
    described = (text(instance.header, keyword).lower() for keyword in ("SeriesDescription", "ProtocolName"))
    return " ".join([_meanings(instance, "ScanPatternTypeCodeSequence"), *described]).replace("_", " ")


def _is_monochrome(instance: Instance) -> bool:
    labelled = text(instance.header, "PhotometricInterpretation").startswith("MONOCHROME")
    return labelled and numbers(instance.header, "SamplesPerPixel", 1) != (3,)


def _is_captured_oct(instance: Instance) -> bool:
    says_oct = re.search(r"\bOCT\b", text(instance.header, "SeriesDescription"))
    return instance.class_uid in GENERAL_PICTURES and _is_monochrome(instance) and bool(says_oct)


def _is_anterior(instance: Instance) -> bool:
    return bool(re.search(r"\b(cornea|anterior|iris|eyelid|conjunctiva)", _anatomy(instance)))


def _anatomy(instance: Instance) -> str:
    return f"{text(instance.header, 'BodyPartExamined').lower()} {_meanings(instance, 'AnatomicRegionSequence')}"


def _meanings(instance: Instance, sequence: str) -> str:
    """Devices use old and even swapped code values, so their wording is the steadier guide."""
    return " ".join(text(item, "CodeMeaning").lower() for item in items(instance.header, sequence))
