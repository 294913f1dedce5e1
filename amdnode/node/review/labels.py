"""Signed grades with the images that they were given to, from which `amdnode dataset` makes a labelled folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from amdnode.domain.results import StudyResult
from amdnode.domain.signed import SignedGrade
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.review import GivenGrade
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.review import grades


@dataclass(frozen=True)
class SignedStudy:
    uid: str
    signed: SignedGrade  # the final version
    result: StudyResult  # the latest revision, which shows the very images that the grader saw
    files: list[Path]  # its images that are still in the spool


def signed_studies(ledger: Ledger) -> Iterator[SignedStudy]:
    """A study that has received images since it was signed is left out: the grader never saw them.

    So is one that the node could not analyse.
    """
    with ledger.reading() as session:
        query = select(GivenGrade.study_id).filter_by(final=True, outdated=False).distinct()
        study_ids = sorted(session.scalars(query))
    for study_id in study_ids:
        with ledger.reading() as session:
            study = session.get(Study, study_id)
            if not study or not study.revisions or grades.awaits_images(study):
                continue
            if not (signed := grades.final_grade(session, study)):
                continue
            result = study.revisions[-1].summary
            files = [ledger.data_dir / one.file for one in study.instances if one.file]
        yield SignedStudy(study.uid, signed, result, files)
