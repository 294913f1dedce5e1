"""Which figure stands in which table of docs/models.md."""

from typing import NamedTuple


class Line(NamedTuple):
    """A row for each group. A group is a dataset, or several pooled and joined by spaces."""

    title: str
    figure: str  # as `amdnode evaluate` names it
    groups: tuple[str, ...]
    complement: bool = False  # show one minus the share


SCREENING = ("odir", "idrid-grades", "deepdrid", "messidor2", "bangladesh")
POOLED = " ".join(SCREENING)
_GRADED = ("messidor2", "idrid-grades", "odir", "deepdrid", "eyepacs")
_FOUR = " ".join(_GRADED[:4])
_LESIONS = ("ddr", "idrid-lesions")
_STAGED = ("kermany-more", "octdl", "kermany-more octdl")
_OEDEMA = ("kermany-more", "octdl", "tvhl", "kermany-more octdl tvhl")
_BOXED = ("oct5k",)
USUAL_SPACING = "kermany-more, at the usual spacing"  # its scans have none, and without one no thickness is given
# Nearly all of ODIR's AMD, and few of its healthy eyes, are in these patients; among them the source is no clue.
EARLY_ODIR = "odir, patients below 2000"
NAMES = {
    _FOUR: "those four, pooled",
    EARLY_ODIR: EARLY_ODIR,
    POOLED: "those five, pooled",
    f"{POOLED} stare": "those five and stare",
}

TABLES = {
    "photograph-referrals": (
        Line("Healthy, cleared", "healthy_referred", (*SCREENING, POOLED), complement=True),
        Line("Healthy, called urgent", "healthy_urgent", (POOLED,)),
        Line("Healthy, shown with a diabetic lesion", "healthy_shown_diabetic_lesion", (POOLED,)),
        Line("Mild retinopathy alone, cleared", "mild_dr_referred", (POOLED,), complement=True),
        Line("ICDR moderate or worse, or maculopathy, not cleared", "referable_not_referred", (POOLED,), True),
        Line("ICDR 3 or 4, or wet AMD, cleared", "gravely_sick_not_referred", (POOLED, f"{POOLED} stare")),
        Line("Proliferative, called urgent", "proliferative_urgent", (POOLED, f"{POOLED} stare")),
        Line("Any grade withheld", "abstained", (POOLED, "eyepacs")),
        Line("Wet AMD, called urgent", "wet_amd_urgent", ("odir stare",)),
        Line("Wet AMD, urgent or for review as possibly wet", "wet_amd_urgent_or_possible", ("odir stare",)),
        Line("AMD, given a stage or not cleared", "amd_staged_or_referred", ("adam", "odir", "adam odir")),
        Line("Another abnormality, not cleared", "other_not_referred", ("odir",), complement=True),
        Line("The same, without glaucoma", "other_but_glaucoma_not_referred", ("bangladesh",), complement=True),
        Line("Glaucoma, not cleared", "glaucoma_not_referred", ("bangladesh",), complement=True),
    ),
    "photograph-scores": (
        Line("Referable retinopathy, AUC", "referable_dr_auc", _GRADED),
        Line("Any retinopathy, AUC", "any_dr_auc", _GRADED),
        Line("ICDR grade, weighted kappa", "icdr_weighted_kappa", _GRADED[:4]),
        Line("Maculopathy, AUC", "maculopathy_auc", ("messidor2", "idrid-grades")),
        Line("AMD, AUC", "amd_auc", ("adam", "odir", EARLY_ODIR, "stare")),
        Line("Wet against dry AMD, AUC", "wet_against_dry_auc", ("odir",)),
        Line("Another abnormality, AUC", "other_auc", ("odir", "bangladesh")),
        Line("Normal eyes given an AMD stage", "normal_given_amd_stage", ("odir", "bangladesh")),
        Line("Drusen taken for exudates", "drusen_taken_for_exudates", ("odir",)),
        Line("Exudates taken for drusen", "exudates_taken_for_drusen", ("idrid-grades",)),
    ),
    "photograph-published": (
        Line("Specificity at 98.9% sensitivity", "any_dr_specificity_at_high_sensitivity", (*_GRADED[:4], _FOUR)),
        Line("Sensitivity, as shipped", "any_dr_sensitivity", (_FOUR,)),
        Line("Specificity, as shipped", "any_dr_specificity", (_FOUR,)),
    ),
    "photograph-outlines": (
        Line("Four lesions, mean area under precision-recall", "mean_aupr", _LESIONS),
        Line("Microaneurysms", "microaneurysm_aupr", _LESIONS),
        Line("Haemorrhages", "haemorrhage_aupr", _LESIONS),
        Line("Hard exudates", "exudate_aupr", _LESIONS),
        Line("Cotton-wool spots", "cotton_wool_spot_aupr", _LESIONS),
        Line("Drusen, Dice against rough AMD outlines", "drusen_dice", ("odir-outlined",)),
        Line("Optic disc, Dice", "disc_dice", ("idrid-lesions", "drishti")),
        Line("Fovea, mean error in disc diameters", "fovea_error_dd", ("idrid-grades",)),
        Line("Side right, where one is inferred", "laterality_accuracy", ("odir",)),
        Line("Quality `reject`, AUC", "reject_auc", ("eyepacs",)),
        Line("Quality `good` or not, accuracy", "quality_accuracy", ("deepdrid",)),
        Line("Outer eyes declined", "declined", ("outer-eye",)),
    ),
    "oct-referrals": (
        Line("Wet AMD, called neovascular", "wet_amd_sensitivity", ("kermany-more", "octdl", "kermany")),
        Line("Drusen, called neovascular", "drusen_called_wet_amd", _STAGED),
        Line('Drusen, graded "no AMD"', "drusen_graded_no_amd", _STAGED),
        Line("Healthy Spectralis lines, cleared", "healthy_referred", ("kermany-more", "kermany"), complement=True),
        Line("Healthy Optovue lines, cleared", "healthy_referred", ("octdl",), complement=True),
        Line("Healthy Bioptigen lines, cleared", "healthy_referred", ("duke-amd",), complement=True),
        Line("Healthy volumes, cleared", "healthy_referred", ("hcms",), complement=True),
        Line("Oedema, not cleared", "oedema_referred", _OEDEMA),
        Line("Oedema, called wet AMD", "oedema_called_wet_amd", _OEDEMA),
        Line("Other diseases, cleared", "other_not_referred", ("octdl",)),
        Line("Other diseases, called AMD", "other_called_amd", ("octdl",)),
        Line("AMD against none, AUC", "amd_auc", ("kermany-more", "octdl", "duke-amd")),
        Line("Normal, drusen or wet, weighted sensitivity", "class_weighted_sensitivity", ("kermany duke-amd",)),
        Line("The same, weighted specificity", "class_weighted_specificity", ("kermany duke-amd",)),
        Line("Atrophy, AUC", "atrophy_auc", _BOXED),
        Line("Reticular pseudodrusen, AUC", "reticular_pseudodrusen_auc", _BOXED),
        Line("Hyperreflective foci, AUC", "hyperreflective_foci_auc", _BOXED),
        Line("Any grade withheld", "abstained", ("kermany-more", "octdl", "tvhl")),
    ),
    "oct-outlines": (
        Line("ILM, mean error in pixels", "ilm_error_px", ("hcms", "duke-dme")),
        Line("Bruch's membrane, the same", "bm_error_px", ("hcms", "duke-dme", "bonn")),
        Line("RPE, the same", "rpe_error_px", ("bonn",)),
        Line("Drusen, Dice", "drusen_dice", ("bonn", "rasp")),
        Line("Drusen volume, relative error", "drusen_volume_error", ("bonn",)),
        Line("Boxes around soft drusen that hold an outline", "soft_drusen_boxes_outlined", _BOXED),
        Line("Atrophy, Dice of its columns with the boxes'", "atrophy_columns_dice", _BOXED),
        Line("Fluid, Dice", "fluid_dice", ("duke-dme", "rasp")),
        Line("Intraretinal fluid, Dice", "intraretinal_fluid_dice", ("rasp",)),
        Line("Subretinal fluid, Dice", "subretinal_fluid_dice", ("rasp",)),
        Line("Detachment, Dice", "detachment_dice", ("rasp",)),
        Line("Wet and oedema lines given a thickness", "wet_or_oedema_given_thickness", (USUAL_SPACING,)),
    ),
}


def datasets_of(group):
    return {USUAL_SPACING: [USUAL_SPACING], EARLY_ODIR: ["odir"]}.get(group) or group.split()


def belongs(row, group):
    return group != EARLY_ODIR or int(row.patient) < 2000
