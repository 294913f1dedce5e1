"""The parts that the public images are measured in. Most are one dataset."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from amdnode.dataset.keywords import ABNORMAL
from amdnode.dataset.tables import Corpus
from amdnode.evaluation.cases import find_studies

SCREENING = ("odir", "idrid-grades", "deepdrid", "messidor2", "bangladesh")
BANGLADESH_REST = "bangladesh-rest"  # its eyes with glaucoma, or with retinopathy of unknown grade
USUAL_SPACING = "kermany-more-spaced"  # its scans have no spacing, and without one no thickness is given
WET = "wet-model-labelled"
_SPECTRALIS_MM = (1.92, 6)  # a macular line's usual depth and least width


@dataclass(frozen=True)
class Parts:
    staging_model: str
    first: tuple[str, ...]  # those that an aim is set for
    rest: tuple[str, ...]
    at_each_point: tuple[str, ...]


KINDS = {
    "photographs": Parts(
        "fundus-stage",
        (*SCREENING, "adam", "stare", "idrid-lesions", "ddr"),
        (BANGLADESH_REST, "eyepacs", "odir-outlined", "drishti", "outer-eye"),
        (*SCREENING, "adam", "stare", BANGLADESH_REST),
    ),
    "oct": Parts(
        "oct-stage",
        ("kermany-more", "octdl", "duke-amd", "hcms", "bonn", "oct5k", "duke-dme", "tvhl", USUAL_SPACING, WET),
        ("kermany", "rasp"),
        ("kermany-more", "octdl", "duke-amd", "hcms", "tvhl", "kermany"),
    ),
}


def studies_of(part, corpus, wet, limit):
    """In a fixed random order, so that the first few are a fair sample. `wet` holds the model-labelled scans."""
    dataset = {BANGLADESH_REST: "bangladesh", USUAL_SPACING: "kermany-more"}.get(part, part)
    photos, scans = ([row for row in rows if row.dataset == dataset] for rows in (corpus.photos, corpus.scans))
    if dataset == "bangladesh":
        counted = ABNORMAL - {"glaucoma"}
        photos = [row for row in photos if (row.is_normal or row.mentions(counted)) == (part == dataset)]
    if missing := [row.image for row in (*photos, *scans) if not row.image.exists()]:
        raise SystemExit(f"{missing[0]} is missing. Unpack the public images in full.")
    if part == USUAL_SPACING:
        scans = [row.model_copy(update=_usual_spacing(row)) for row in scans if row.diagnosis in ("wet", "dme")]
    if part == WET:  # a width alone sizes the reference's pools, and is not passed to the pipeline
        scans = [row.model_copy(update={"column_mm": row.column_mm or _usual_spacing(row)["column_mm"]}) for row in wet]
    studies = find_studies(Corpus(photos, scans))[0] if photos or scans else []
    return [studies[index] for index in np.random.default_rng(0).permutation(len(studies))[:limit]]


def _usual_spacing(row):
    with Image.open(row.image) as image:
        return dict(zip(("row_mm", "column_mm"), np.divide(_SPECTRALIS_MM, image.size[::-1]).tolist(), strict=True))
