"""Which figure stands in which table of docs/models.md, and what is aimed at."""

from functools import partial
from typing import NamedTuple

from amdnode.evaluation.metrics import Statistic, specificity_at
from benchmarks.accuracy.parts import BANGLADESH_REST, SCREENING, USUAL_SPACING, WET


class Line(NamedTuple):
    """A row for each group. A group is a part, or several pooled and joined by spaces."""

    title: str
    figure: str  # as `amdnode evaluate` names it
    groups: dict[str, tuple[float, float] | None]  # each with its floor and target, if any; integers are counts
    complement: bool = False  # show one minus the share
    statistic: Statistic | None = None  # if it is not the figure's usual one


def _each(*groups, aim=None):
    return dict.fromkeys(groups, aim)


# Nearly all of ODIR's AMD, and few of its healthy eyes, are in these patients; among them the source is no clue.
EARLY_ODIR = "odir, patients below 2000"
_FIVE = " ".join(SCREENING)
_SIX = f"{_FIVE} stare"
_GRADED = ("messidor2", "idrid-grades", "odir", "deepdrid")
_FOUR = " ".join(_GRADED)
_LESIONS = _each("ddr", "idrid-lesions")
_STAGED, _OEDEMA = "kermany-more octdl", "kermany-more octdl tvhl"
NAMES = {
    _FOUR: "those four, pooled",
    _FIVE: "the five, pooled",
    _SIX: "the five and stare",
    EARLY_ODIR: EARLY_ODIR,
    BANGLADESH_REST: "bangladesh",
    USUAL_SPACING: "kermany-more",
    WET: "model-labelled wet scans",
}

REFERRALS = {  # shown at each operating point
    "photographs": (
        Line("Healthy, cleared", "healthy_referred", _each(*SCREENING, aim=(0.75, 0.9)) | _each(_FIVE), True),
        Line("Healthy, called urgent", "healthy_urgent", {_FIVE: (0.01, 0.003)}),
        Line("Healthy, shown with a diabetic lesion", "healthy_shown_diabetic_lesion", {_FIVE: (0.15, 0.05)}),
        Line("Healthy, shown with any outline", "healthy_shown_any_outline", _each(_FIVE)),
        Line("Mild retinopathy alone, cleared", "mild_dr_referred", _each(_FIVE), True),
        Line(
            "ICDR moderate or worse, or maculopathy, not cleared", "referable_not_referred", {_FIVE: (0.95, 0.98)}, True
        ),
        Line("ICDR 3 or 4, or wet AMD, cleared", "gravely_sick_not_referred", _each(_FIVE, _SIX, aim=(1, 0))),
        Line("Proliferative, called urgent", "proliferative_urgent", {_SIX: (0.8, 0.95)}),
        Line("Wet AMD, called urgent", "wet_amd_urgent", _each("odir stare")),
        Line(
            "Wet AMD, urgent or for review as possibly wet", "wet_amd_urgent_or_possible", {"odir stare": (0.85, 0.95)}
        ),
        Line(
            "AMD, given a stage or not cleared",
            "amd_staged_or_referred",
            _each("adam", "odir", "adam odir", aim=(0.9, 0.96)),
        ),
        Line("Another abnormality, not cleared", "other_not_referred", {"odir": (0.75, 0.9)}, True),
        Line("The same, without glaucoma", "other_but_glaucoma_not_referred", {"bangladesh": (0.9, 0.97)}, True),
        Line("Glaucoma, not cleared", "glaucoma_not_referred", _each(BANGLADESH_REST), True),
        Line("Any grade withheld", "abstained", _each(_FIVE)),
    ),
    "oct": (
        Line(
            "Wet AMD, called neovascular",
            "wet_amd_sensitivity",
            {"kermany-more": (0.95, 0.99), "octdl": (0.92, 0.97), "kermany": None},
        ),
        Line("Drusen, called neovascular", "drusen_called_wet_amd", _each(*_STAGED.split(), _STAGED, aim=(0.08, 0.03))),
        Line('Drusen, graded "no AMD"', "drusen_graded_no_amd", _each(*_STAGED.split(), _STAGED, aim=(0.06, 0.02))),
        Line(
            "Healthy Spectralis lines, cleared",
            "healthy_referred",
            {"kermany-more": (0.93, 0.98), "kermany": None},
            True,
        ),
        Line("Healthy Optovue lines, cleared", "healthy_referred", {"octdl": (0.93, 0.98)}, True),
        Line("Healthy Bioptigen lines, cleared", "healthy_referred", {"duke-amd": (0.93, 0.98)}, True),
        Line("Healthy volumes, cleared", "healthy_referred", {"hcms": (1.0, 1.0)}, True),
        Line("Oedema, not cleared", "oedema_referred", _each(*_OEDEMA.split()) | {_OEDEMA: (0.96, 0.99)}),
        Line("Oedema, called wet AMD", "oedema_called_wet_amd", _each(*_OEDEMA.split()) | {_OEDEMA: (0.04, 0.01)}),
        Line("Other diseases, cleared", "other_not_referred", {"octdl": (0.05, 0.02)}),
        Line("Other diseases, called AMD", "other_called_amd", _each("octdl")),
        Line("Any grade withheld", "abstained", _each(*_OEDEMA.split())),
    ),
}

TABLES = {
    "photographs": {
        "scores": (
            Line(
                "Referable retinopathy, AUC",
                "referable_dr_auc",
                {"messidor2": (0.975, 0.99), "idrid-grades": (0.96, 0.98), "odir": (0.95, 0.97)}
                | _each("deepdrid", "eyepacs"),
            ),
            Line("Any retinopathy, AUC", "any_dr_auc", _each(*_GRADED, "eyepacs") | {"messidor2": (0.92, 0.96)}),
            Line("ICDR grade, weighted kappa", "icdr_weighted_kappa", _each(*_GRADED)),
            Line("Maculopathy, AUC", "maculopathy_auc", _each(*_GRADED[:2])),
            Line("AMD, AUC", "amd_auc", {"adam": (0.95, 0.98), "odir": (0.96, 0.98)} | _each(EARLY_ODIR, "stare")),
            Line("Wet against dry AMD, AUC", "wet_against_dry_auc", _each("odir")),
            Line("Another abnormality, AUC", "other_auc", _each("odir", "bangladesh")),
            Line("Retinal detachment, AUC", "retinal_detachment_auc", _each("bangladesh")),
            Line("Disc oedema, AUC", "disc_oedema_auc", _each("bangladesh")),
            Line("Normal eyes given an AMD stage", "normal_given_amd_stage", _each("odir", "bangladesh")),
            Line("Drusen taken for exudates", "drusen_taken_for_exudates", _each("odir")),
            Line("Exudates taken for drusen", "exudates_taken_for_drusen", _each("idrid-grades")),
        ),
        "published": (
            Line(
                "Any retinopathy: specificity at 98.9% sensitivity",
                "any_dr_auc",
                _each(*_GRADED, _FOUR),
                statistic=partial(specificity_at, 0.989),
            ),
            Line("Any retinopathy: sensitivity as shipped", "any_dr_sensitivity", _each(_FOUR)),
            Line("Any retinopathy: specificity as shipped", "any_dr_specificity", _each(_FOUR)),
            Line(
                "Maculopathy: specificity at 95.5% sensitivity",
                "maculopathy_auc",
                _each(*_GRADED[:2]),
                statistic=partial(specificity_at, 0.955),
            ),
        ),
        "outlines": (
            Line(
                "Four lesions, mean area under precision-recall",
                "mean_aupr",
                {"ddr": (0.42, 0.52), "idrid-lesions": (0.65, 0.71)},
            ),
            Line("Microaneurysms", "microaneurysm_aupr", _LESIONS),
            Line("Haemorrhages", "haemorrhage_aupr", _LESIONS),
            Line("Hard exudates", "exudate_aupr", _LESIONS),
            Line("Cotton-wool spots", "cotton_wool_spot_aupr", _LESIONS),
            Line("Drusen, Dice against rough AMD outlines", "drusen_dice", _each("odir-outlined")),
            Line("Optic disc, Dice", "disc_dice", _each("idrid-lesions", "drishti")),
            Line("Fovea, mean error in disc diameters", "fovea_error_dd", _each("idrid-grades")),
            Line("Side right, where one is inferred", "laterality_accuracy", _each("odir")),
            Line("Quality `reject`, AUC", "reject_auc", _each("eyepacs")),
            Line("Quality `good` or not, accuracy", "quality_accuracy", _each("deepdrid")),
            Line("Outer eyes declined", "declined", _each("outer-eye")),
        ),
    },
    "oct": {
        "scores": (
            Line("AMD against none, AUC", "amd_auc", _each("kermany-more", "octdl", "duke-amd")),
            Line(
                "Normal, drusen or wet: weighted sensitivity",
                "class_weighted_sensitivity",
                _each(f"{_STAGED} duke-amd"),
            ),
            Line("The same, weighted specificity", "class_weighted_specificity", _each(f"{_STAGED} duke-amd")),
            Line("Atrophy, AUC", "atrophy_auc", {"oct5k": (0.9, 0.97)}),
            Line("Epiretinal membrane against healthy, AUC", "epiretinal_membrane_auc", _each("octdl")),
            Line("Macular hole or traction against healthy, AUC", "hole_or_traction_auc", _each("octdl")),
            Line("Reticular pseudodrusen, AUC", "reticular_pseudodrusen_auc", _each("oct5k")),
            Line("Hyperreflective foci, AUC", "hyperreflective_foci_auc", _each("oct5k")),
        ),
        "outlines": (
            Line("ILM, mean error in pixels", "ilm_error_px", {"hcms": (0.7, 0.55), "duke-dme": None}),
            Line("Bruch's membrane, the same", "bm_error_px", {"hcms": (0.8, 0.6)} | _each("duke-dme", "bonn")),
            Line("RPE, the same", "rpe_error_px", {"bonn": (1.4, 1.1)}),
            Line("Drusen, Dice", "drusen_dice", {"bonn": (0.65, 0.75), "rasp": None}),
            Line("Drusen volume, relative error", "drusen_volume_error", _each("bonn")),
            Line(
                "Boxes around soft drusen that hold an outline", "soft_drusen_boxes_outlined", {"oct5k": (0.85, 0.95)}
            ),
            Line("Atrophy, Dice of its columns with the boxes'", "atrophy_columns_dice", {"oct5k": (0.55, 0.75)}),
            Line("Fluid, Dice", "fluid_dice", {"duke-dme": (0.7, 0.78), "rasp": None}),
            Line("Intraretinal fluid, Dice", "intraretinal_fluid_dice", _each("rasp")),
            Line("Subretinal fluid, Dice", "subretinal_fluid_dice", {WET: (0.7, 0.82), "rasp": None}),
            Line("Subretinal pools over 200 µm wide, found", "subretinal_fluid_pools_found", {WET: (0.92, 0.98)}),
            Line("Detachment, Dice", "detachment_dice", _each("rasp")),
            Line(
                "Wet and oedema lines given a thickness", "wet_or_oedema_given_thickness", {USUAL_SPACING: (0.9, 0.98)}
            ),
        ),
    },
}
JPEG_AIM = (0.92, 0.97)
