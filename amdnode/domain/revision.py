"""What the pipeline is told of a study besides its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from amdnode.domain.cameras import Exposure
from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.referral import Referral
from amdnode.domain.visits import Visit

type ResultKind = Literal["seg", "sr", "pdf", "images"]
KIND_OF_MODALITY: dict[str, ResultKind] = {"SEG": "seg", "SR": "sr", "DOC": "pdf", "OT": "images"}
USUAL_KINDS: frozenset[ResultKind] = frozenset({"seg", "sr", "pdf"})


@dataclass(frozen=True)
class Predecessor:
    """The report that a new revision replaces."""

    revision: int
    series_uid: str
    report_uid: str
    referral: Referral
    purged_images: int  # eye images that the study once held, and that can no longer be analysed


@dataclass(frozen=True)
class Order:
    """With any kind of result come the SEGs and the SR, which the others refer to. With none, nothing is built."""

    kinds: frozenset[ResultKind] = USUAL_KINDS
    predecessor: Predecessor | None = None
    visits: tuple[Visit, ...] = ()  # that may be the same patient's, and earlier
    clinical: tuple[ClinicalFacts, ...] = ()
    uids: tuple[str, ...] = ()  # each file's SOP Instance UID, if known, so that a missing file can be named
    exposures: tuple[Exposure, ...] = ()  # the cameras' latest photographs, oldest first
    kept: Path | None = None  # a folder of this study's own, in which what each image shows is kept for the next time
