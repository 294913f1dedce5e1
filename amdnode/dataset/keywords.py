"""Diagnoses in free text, reduced to the few terms that training and evaluation tell apart."""

import re
from collections.abc import Iterator

from amdnode.support.spreadsheet import column_name

NORMAL, OTHER = "normal fundus", "other abnormality"
CLOUDING = frozenset({"cataract", "opacity", "low image quality"})
# The abnormalities beside AMD and retinopathy that have a term of their own.
NAMED = {
    "cataract": "cataracts?",
    "glaucoma": "glaucoma",
    "myopia": "(pathologic(al)? |high )?myopi[ac]( retinopathy| maculopathy)?",
    "macular scar": "macular scars?",
    "vein occlusion": "((hemi )?central |branch )?(retinal )?vein occlusion|[bc]?rvo",
    "disc oedema": "(optic )?dis[ck] (o?edema|swelling)|papillo?edema",
    "retinal detachment": "retinal detachment",
    "epiretinal membrane": "(macular )?epiretinal membrane( over the macula)?|erm",
}
ABNORMAL = frozenset({*NAMED, "opacity", OTHER})
ATROPHY = "geographic atrophy"
DISEASES = ABNORMAL | {ATROPHY, "drusen", "macular degeneration", "diabetic retinopathy"}
_HEALTHY = "(normal|healthy)( fundus| eye| retina)?|nad|wnl|unremarkable|no abnormalit(y|ies)( detected)?"
_SILENT = "|none|n ?a|unknown"
_FINDINGS = NAMED | {
    ATROPHY: "geographic atrophy",
    "opacity": "opacit(y|ies)",
    "low image quality": "(low|poor) (image )?quality|(un|not )grade?able|no view",
    "artefact": "lens dust|art[ei]facts?",
    "drusen": "drusen",
    "macular degeneration": "(age related )?macular degeneration|n?amd|armd",
    "diabetic retinopathy": "(non ?)?(proliferative|diabetic)( retinopathy)?|n?pdr|dr|dm[eo]",
}
_DENIAL = rf"\b(no|without) ({'|'.join(_FINDINGS.values())})\b"
_QUALIFIERS = "early|intermediate|late|dry|wet|mild|moderate|severe|suspected|with|but"


def plain_keywords(text: str) -> str | None:
    """None of the writer's own words remain, since they may name a patient. It is None if the text asserts nothing."""
    parts = re.split(r"[,;.+&\n]|\band\b", text.lower().replace("?", " suspected "))
    return ",".join(sorted({term for part in parts for term in _terms(column_name(part).replace("_", " "))})) or None


def _terms(phrase: str) -> Iterator[str]:
    """A word that is not understood counts as an abnormality, so none can hide behind a known one."""
    if re.fullmatch(_HEALTHY, phrase):
        yield NORMAL
        return
    rest = re.sub(_DENIAL, "", phrase).strip()
    if re.fullmatch(_SILENT, rest):
        return
    for term, words in _FINDINGS.items():
        rest, count = re.subn(rf"\b(({_QUALIFIERS}) ){{0,4}}({words})( suspected)?\b", "", rest)
        if count:
            yield term
    if rest.strip():
        yield OTHER
