"""Diagnoses in free text, reduced to the few terms that training and evaluation tell apart."""

import re

from amdnode.spreadsheet import column_name

NORMAL, OTHER = "normal fundus", "other abnormality"
CLOUDING = frozenset({"cataract", "opacity", "low image quality"})
ABNORMAL = frozenset({"cataract", "opacity", OTHER})  # in another way than by AMD or retinopathy
# The first that fits a phrase is its term. A denial has none.
_TERMS = {
    NORMAL: r"^((normal|healthy)( fundus| eye| retina)?|none|nad|wnl|unremarkable|no abnormalit(y|ies)( detected)?)$",
    "": r"^(no|not|without)\b|^(n a|na|unknown)?$",
    "cataract": "cataract",
    "opacity": "opacit(y|ies)",
    "low image quality": "(low|poor) (image )?quality",
    "artefact": "lens dust|image quality|art[ei]fact",
    "drusen": "drusen",
    "macular degeneration": r"macular degeneration|\b(n?amd|armd)\b",
    "diabetic retinopathy": r"proliferative|diabetic|\b(n?pdr|dm[eo])\b|\bdr$",
}


def plain_keywords(text: str) -> str | None:
    """None of the writer's own words remain, since they may name a patient. It is None if the text asserts nothing."""
    phrases = (column_name(part).replace("_", " ") for part in re.split(r"[,;+&\n]|\band\b", text.lower()))
    terms = {next((term for term, words in _TERMS.items() if re.search(words, phrase)), OTHER) for phrase in phrases}
    return ",".join(sorted(terms - {""})) or None
