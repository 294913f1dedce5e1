"""The words that people use for grades, lesions and columns, and what each means in a labelled folder."""

from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from amdnode.dataset.references import DISC_VALUE, PHOTO_VALUES, SCAN_VALUES
from amdnode.dataset.tables import FIRST_SITE_VALUE, SiteLesion
from amdnode.domain.images import Kind
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import column_name


def _table(**meanings: str) -> dict[str, str]:
    """From each meaning's other names to the meaning. A meaning that is a number is written with _ before it."""
    return {word: key.lstrip("_") for key, words in meanings.items() for word in (key.lstrip("_"), *words.split())}


NO = ("0", "no", "n", "false", "none", "absent", "negative")
YES = ("1", "yes", "y", "true", "present", "positive", "x")
UNKNOWN = ("", "na", "n_a", "nan", "null", "unknown", "not_graded", "ungraded", "ungradable", "ungradeable", "u")
COLUMNS = _table(
    image="file filename file_name path image_name image_id image_file photo sop_instance_uid sopinstanceuid",
    patient="patient_id patientid patient_no patient_number mrn hospital_number subject subject_id",
    accession="accession_number accessionnumber accession_no",
    study="study_uid study_instance_uid studyinstanceuid",
    date="study_date studydate exam_date visit_date date_of_visit",
    eye="laterality side",
    amd="amd_grade amd_stage armd",
    dr="dr_grade dr_level icdr icdr_grade retinopathy retinopathy_grade diabetic_retinopathy",
    maculopathy="maculopathy_grade maculopathy_m",
    grade="final_grade nhs_grade screening_grade rm_grade r_m_grade r_m result final_result screening_result",
    nhs_r="r r_grade r_level",
    nhs_m="m m_grade m_level",
    quality="image_quality",
    diagnosis="oct oct_diagnosis",
    age="age_years",
    sex="gender",
    camera="device scanner",
    keywords="",
    volume="",
    frame="",
)
SIDES = _table(R="r right od re right_eye", L="l left os le left_eye")
VALUES = {
    "eye": SIDES,
    "sex": _table(F="f female woman", M="m male man", O="o other"),
    "amd": _table(
        none=f"{' '.join(NO)} normal no_amd",
        drusen="",
        dry="early intermediate early_amd intermediate_amd dry_amd late_dry ga geographic_atrophy",
        wet="wet_amd late_wet neovascular neovascular_amd namd exudative cnv",
        unspecified="yes y true present late late_amd amd",
    ),
    "dr": _table(
        _0="0_0 none no normal no_dr",
        _1="1_0 mild mild_npdr",
        _2="2_0 moderate moderate_npdr",
        _3="3_0 severe severe_npdr",
        _4="4_0 proliferative pdr",
    ),
    "maculopathy": _table(_0=f"{' '.join(NO)} 0_0", _1=f"{' '.join(YES)} 1_0"),
    "quality": _table(
        good="", usable="adequate", imperfect="", reject="ungradable ungradeable inadequate", anterior=""
    ),
    "diagnosis": _table(
        normal="healthy",
        drusen="dry dry_amd",
        wet="wet_amd cnv neovascular namd",
        dme="dmo oedema edema",
        no_dme="no_dmo",
    ),
}
_LESIONS = _table(
    microaneurysm="microaneurysms ma retinal_microaneurysm",
    haemorrhage="haemorrhages hemorrhage hemorrhages retinal_haemorrhage retinal_hemorrhage",
    exudate="exudates hard_exudate hard_exudates",
    cotton_wool_spot="cotton_wool_spots cws soft_exudate soft_exudates",
    drusen="druse retinal_drusen",
    optic_disc="disc optic_disk",
    intraretinal_fluid="irf",
    subretinal_fluid="srf",
    detachment="ped pigment_epithelial_detachment",
    fluid="",
)


def lesion_name(label: str) -> str:
    return _LESIONS.get(name := column_name(label), name)


def mask_values(kind: Kind, site_values: Mapping[str, int]) -> dict[str, int]:
    """By name, what a mask of this kind of image can hold."""
    if kind is Kind.OCT:
        return {name: values[-1] for name, (_, values) in SCAN_VALUES.items() if name in _LESIONS}
    own = {lesion.name: value for lesion, value in PHOTO_VALUES.items()}
    return own | {"optic_disc": DISC_VALUE} | dict(site_values)


def declare_lesions(labels: Sequence[str]) -> list[SiteLesion]:
    lesions: dict[str, SiteLesion] = {}
    for label in labels:
        if (name := lesion_name(label)) in {*_LESIONS, *COLUMNS, *lesions}:
            raise UserError(f"--lesion {label}: that name is taken. Leave it out, or choose another.")
        try:
            lesions[name] = SiteLesion(value=FIRST_SITE_VALUE + len(lesions), name=name, label=label.strip())
        except ValidationError:
            raise UserError(
                f"--lesion {label}: start with a letter, and use up to 40 plain letters and digits."
            ) from None
    return list(lesions.values())
