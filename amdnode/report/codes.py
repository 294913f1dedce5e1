"""The coded concepts of the results. What has no confirmed standard code is in amdnode's private scheme."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code as Code

from amdnode.domain.evidence import Quality
from amdnode.domain.images import Laterality
from amdnode.domain.lesions import LESIONS, Lesion
from amdnode.domain.visits import MEASURES
from amdnode.grading.protocol import Grade, Protocol
from amdnode.report import wording

SCHEME = "99AMDNODE"


def private(value: str, meaning: str) -> Code:
    return Code(value, SCHEME, meaning)


EYE = Code("81745001", "SCT", "Eye")
SIDES: dict[Laterality | None, Code] = {"R": Code("24028007", "SCT", "Right"), "L": Code("7771000", "SCT", "Left")}
OPTIC_DISC = Code("81016008", "SCT", "Optic disc")
ANATOMY = codes.SCT.AnatomicalStructure
ABNORMAL_STRUCTURE = codes.SCT.MorphologicallyAbnormalStructure
ARTIFICIAL_INTELLIGENCE = codes.DCM.ArtificialIntelligence
IMAGE_QUALITY = Code("111101", "DCM", "Image Quality")
QUALITIES = {
    Quality.UNUSABLE: Code("111235", "DCM", "Unusable - Quality renders image unusable"),
    Quality.BELOW_STANDARD: Code("111236", "DCM", "Usable - Does not meet the quality control standard"),
    Quality.USABLE: Code("111237", "DCM", "Usable - Meets the quality control standard"),
}
CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
STUDY_UID = codes.DCM.ProcedureStudyInstanceUID
PROCESSING_EQUIPMENT = codes.DCM.ProcessingEquipment
IMAGING = codes.cid100.ImagingProcedure
DEVICE, PERSON = codes.DCM.Device, codes.DCM.Person
COMMENT = codes.DCM.Comment
AREA, VOLUME = codes.SCT.Area, codes.SCT.Volume
ANSWERS = {True: codes.SCT.Yes, False: codes.SCT.No}

PERCENT = Code("%", "UCUM", "Percent")
UNITLESS = Code("1", "UCUM", "no units")
MM2 = Code("mm2", "UCUM", "square millimeter")
UM = Code("um", "UCUM", "micrometer")
MM3 = Code("mm3", "UCUM", "cubic millimeter")
MM = Code("mm", "UCUM", "millimeter")
NL = Code("nl", "UCUM", "nanoliter")

TITLE = private("report", "Retinal Imaging Measurement Report")
REFERRAL = private("referral", "Referral")
REFERRALS = {referral: private(f"refer-{referral}", title) for referral, title in wording.REFERRAL_TITLES.items()}
NOT_GRADED = private("not-graded", wording.NOT_GRADED)
ABSTAINED = private("abstained", "Abstained")
ABSTAIN_REASON = private("abstain-reason", "Reason for abstaining")
REVIEW_REASON = private("review-reason", "Reason for review")
AMD_FORM = private("amd-form", "Form of AMD")
AMD_FORMS = {"dry": private("dry", "Dry: no neovascular AMD seen"), "wet": private("wet", "Wet: neovascular")}
RULE = private("rule", "Rule that gave the grade")
NOT_ASSESSED = private("not-assessed", "Not assessed")
DECLINED = private("declined", "Declined image")
SCORE = private("score", "Chance of any of this disease")
REFERABLE_SCORE = private("referable-score", "Chance of moderate or worse retinopathy")
LESION_COUNT = private("lesion-count", "Number of lesions")
BSCAN_COUNT = private("bscan-count", "Number of B-scans with the lesion")
FIELD_SHARE = private("field-share", "Share of the visible retina")
LARGEST_DIAMETER = private("largest-diameter", "Diameter of the largest lesion")
LARGEST_HEIGHT = private("largest-height", "Height of the largest lesion")
LARGEST_SECTION = private("largest-section", "Cross-section of the largest lesion")
LARGEST_VOLUME = private("largest-volume", "Volume of the largest lesion")
BSCANS = (private("bscans-sent", "Number of B-scans"), private("bscans-left-out", "Number of B-scans left out"))
FOVEA_PLACE = (private("fovea-column", "Column of the fovea"), private("fovea-bscan", "B-scan of the fovea"))
CENTRE_POINT = Code("57108-3", "LN", "Macular grid.center point thickness by OCT")
TOTAL_VOLUME = Code("57118-2", "LN", "Macular grid.total volume by OCT")
SECTOR_THICKNESS = {
    "centre": Code("57109-1", "LN", "Macular grid.center subfield thickness by OCT"),
    **{
        name: Code(value, "LN", f"Macular grid.{name.replace('_', ' ')} subfield thickness by OCT")
        for name, value in (
            *(("inner_superior", "57110-9"), ("inner_nasal", "57111-7")),
            *(("inner_inferior", "57112-5"), ("inner_temporal", "57113-3")),
            *(("outer_superior", "57114-1"), ("outer_nasal", "57115-8")),
            *(("outer_inferior", "57116-6"), ("outer_temporal", "57117-4")),
        )
    },
    "inner": private("inner-thickness", "Mean thickness of the ETDRS inner ring"),
    "outer": private("outer-thickness", "Mean thickness of the ETDRS outer ring"),
    "whole": private("mean-thickness", "Mean thickness of the ETDRS grid"),
}
ZONES = {
    "central_3mm": private("zone-3mm", "Central 3 mm"),
    "central_5mm": private("zone-5mm", "Central 5 mm"),
    "macula": private("zone-macula", "Within 2 disc diameters of the fovea"),
    "centre": private("zone-centre", "ETDRS central 1 mm"),
    "inner_ring": private("zone-inner", "ETDRS inner ring, 1 to 3 mm"),
    "outer_ring": private("zone-outer", "ETDRS outer ring, 3 to 6 mm"),
}
POINTS = (private("points-least", "Simplified score, at least"), private("points-most", "Simplified score, at most"))
RISKS = (
    private("risk-least", "Five-year risk of late AMD, at least"),
    private("risk-most", "Five-year risk of late AMD, at most"),
)
PRIOR = private("prior", "Earlier study")
CHANGE = private("change", "Change since the earlier study")
NEW_FLUID = private("new-fluid", "New fluid")
DERIVATIONS = (
    private("then", "In the earlier study"),
    private("now", "In this study"),
    private("difference", "Difference"),
    private("rate", "Difference per year"),
)
CHANGE_UNITS = {
    name: (unit, Code(f"{unit.value}/a", "UCUM", f"{unit.meaning} per year"))
    for name, unit in (("mm²", MM2), ("mm³", MM3), ("µm", UM), ("mm", MM), ("nl", NL))
}
DISC_SCALE = private("disc-scale", "Estimated from the size of the optic disc")
NOMINAL_SPACING = private("nominal-spacing", "Estimated from the camera's nominal pixel spacing")


def lesion_code(lesion: Lesion) -> Code:
    return Code(lesion.snomed, "SCT", lesion.label) if lesion.snomed else private(lesion.name, lesion.label)


def measure_code(name: str) -> Code:
    return private(name, MEASURES[name][0])


def scale_code(name: str, protocol: Protocol) -> Code:
    return private(name, protocol.scales[name].title)


def grade_code(grade: Grade | None) -> Code:
    return private(grade.code or grade.grade, grade.meaning) if grade else NOT_GRADED


def private_codes(protocol: Protocol) -> list[Code]:
    """Every private code that a result can hold, for the conformance statement."""
    found = [value for value in globals().values() if isinstance(value, Code)]
    found += [*REFERRALS.values(), *AMD_FORMS.values(), *ZONES.values(), *POINTS, *RISKS, *map(lesion_code, LESIONS)]
    found += [*BSCANS, *FOVEA_PLACE, *SECTOR_THICKNESS.values(), *DERIVATIONS, *map(measure_code, MEASURES)]
    for name, scale in protocol.scales.items():
        found += [scale_code(name, protocol), *map(grade_code, scale.forms)]
    return list(dict.fromkeys(code for code in found if code.scheme_designator == SCHEME))
