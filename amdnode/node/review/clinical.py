"""What a clinician knows of an eye and no image shows: its acuity, and whether and when it is treated."""

import math
import re
from dataclasses import dataclass
from datetime import date

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.images import Laterality
from amdnode.domain.visits import Patient, Visit
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.review import ClinicalEntry
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import audit, cases
from amdnode.support.errors import UserError

SIDES: tuple[Laterality, ...] = ("R", "L")
# Vision too poor for a chart. The rules ask only whether acuity is 6/12 or worse, so the order matters, not the values.
_OFF_CHART = {"CF": 2.0, "HM": 2.3, "PL": 2.7, "LP": 2.7, "NPL": 3.0, "NLP": 3.0}
_NUMBER = r"\d{1,3}(?:\.\d{1,2})?"


@dataclass(frozen=True)
class EyeFacts:
    acuity: str = ""
    under_treatment: bool = False
    injections: tuple[date, ...] = ()


def logmar(typed: str) -> float | None:
    """A bare number is refused: 0.5 is 6/12 as a decimal acuity, and 6/19 as logMAR."""
    text = typed.strip().upper().replace(",", ".")
    if not text:
        return None
    value = _OFF_CHART.get(text)
    if snellen := re.fullmatch(rf"({_NUMBER}) ?/ ?({_NUMBER})(?: ?[+-]\d)?", text):
        distance, size = map(float, snellen.groups())
        value = math.log10(size / distance) if size and distance else None
    elif "LOGMAR" in text and re.fullmatch(rf"[+-]?{_NUMBER}", number := text.replace("LOGMAR", "").strip()):
        value = float(number)
    if value is None or not -0.5 <= value <= 3:
        raise UserError("Give acuity as a Snellen fraction (6/12, 20/40), as logMAR 0.3, or as CF, HM, PL or NPL.")
    return round(value, 2)


def known(session: Session, study: Study) -> dict[Laterality, EyeFacts]:
    """Acuity belongs to the visit. Treatment holds from the visit at which it was entered until it is changed."""
    if not study.visit:
        return {}
    visit = Visit.model_validate(study.visit)
    found: dict[Laterality, EyeFacts] = {}
    query = select(ClinicalEntry, Study.visit).join(Study).where(Study.patient_id == study.patient_id)
    entries = [
        (Visit.model_validate(other).taken, entry.id, entry)
        for entry, other in session.execute(query if visit.patient.is_identified else query.where(Study.id == study.id))
        if other and Patient.model_validate(entry.patient) == visit.patient
    ]
    for taken, _, entry in sorted(entries):
        if taken <= visit.taken:
            side = SIDES[SIDES.index(entry.laterality)]
            acuity = entry.acuity if entry.study_id == study.id else found.get(side, EyeFacts()).acuity
            found[side] = EyeFacts(acuity, entry.under_treatment, tuple(map(date.fromisoformat, entry.injections)))
    return found


def facts_for(session: Session, study: Study) -> tuple[ClinicalFacts, ...]:
    """For the study's analysis. Before its first one, only the patient's ID is known, so each patient who has that ID
    is represented, and the rules take the facts whose patient the images name.
    """
    if study.visit:
        latest = [study]
    else:
        query = select(Study).join(ClinicalEntry).where(Study.patient_id == study.patient_id).order_by(Study.date)
        earlier = session.scalars(query.where(Study.date <= study.date) if study.date else query)
        latest = list({str(one.visit["patient"]): one for one in earlier if one.visit}.values())
    return tuple(
        ClinicalFacts(
            laterality=side,
            acuity_logmar=logmar(facts.acuity) if one is study else None,
            under_treatment=facts.under_treatment,
            injections=facts.injections,
            patient=patient,
        )
        for one in latest
        if (patient := Visit.model_validate(one.visit).patient).is_identified or one is study
        for side, facts in known(session, one).items()
    )


def latest_entry(session: Session, study: Study) -> int:
    """The number of the patient's latest entry, or 0. A form names it, so that none is overwritten unseen."""
    query = select(func.max(ClinicalEntry.id)).join(Study).where(Study.patient_id == study.patient_id)
    return session.scalar(query) or 0


def enter(
    ledger: Ledger, study_uid: str, who: str, eyes: dict[Laterality, EyeFacts], *, revision: int, entry: int
) -> None:
    """The study, and the patient's later ones, are analysed again while their images are here."""
    for facts in eyes.values():
        logmar(facts.acuity)
        if any(day > date.fromtimestamp(ledger.clock()) for day in facts.injections):
            raise UserError("An injection's date lies in the future. Enter injections once they are given.")
    with ledger.writing() as session:
        study = cases.study_as_seen(session, study_uid, revision)
        if not study.visit:
            raise UserError("This study has no date or no graded image, so clinical facts cannot be kept with it.")
        if latest_entry(session, study) != entry:
            raise cases.Conflict("Nothing was saved: someone has just entered facts for this patient. Open it again.")
        before = known(session, study)
        if not (changed := {side: one for side, one in eyes.items() if one != before.get(side, EyeFacts())}):
            return
        session.add_all(
            ClinicalEntry(
                study_id=study.id,
                laterality=side,
                time=ledger.clock(),
                who=who,
                patient=study.visit["patient"],
                acuity=facts.acuity,
                under_treatment=facts.under_treatment,
                injections=sorted({day.isoformat() for day in facts.injections}),
            )
            for side, facts in changed.items()
        )
        session.add(audit.event(ledger, "entered clinical facts", who, study_uid, f"revision {revision}"))
        _analyse_again(session, study, ledger.clock())


def _analyse_again(session: Session, study: Study, now: float) -> None:
    visit = Visit.model_validate(study.visit)
    for one in session.scalars(select(Study).filter_by(patient_id=study.patient_id, on_disk=True, backfill=False)):
        other = one.visit and Visit.model_validate(one.visit)
        is_later = (
            other and visit.patient.is_identified and other.patient == visit.patient and other.taken > visit.taken
        )
        if one is study or is_later:
            one.arrivals += 1  # an analysis that is under way did not know these facts, and must not be filed
            one.analyse_again(now)
