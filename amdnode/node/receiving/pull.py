"""Fetches eye studies from the archive: C-FIND, then C-MOVE or C-GET of their picture series."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any

import structlog
from pydicom import Dataset, uid
from pynetdicom import _config, build_role, evt, sop_class
from pynetdicom.association import Association
from pynetdicom.presentation import build_context
from pynetdicom.status import code_to_category
from sqlalchemy import select

from amdnode.config.settings import Archive, Config
from amdnode.domain.visits import Visit
from amdnode.ingest.header import day, text
from amdnode.ingest.triage import GRADED_CLASSES
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.ledger.spool import INCOMING
from amdnode.node.network import Unreachable, associate
from amdnode.node.receiving import intake
from amdnode.node.receiving.listener import BACKFILL_MESSAGE_ID, TRANSFER_SYNTAXES
from amdnode.support.errors import UserError

log = structlog.get_logger()
MOST_STUDIES = 100_000
FIND, _MOVE, _GET = (
    getattr(sop_class, f"StudyRootQueryRetrieveInformationModel{verb}") for verb in ("Find", "Move", "Get")
)
_EYE_MODALITIES = {"OP", "OPT"}
_GENERAL_MODALITIES = {"XC", "OT", "SC"}
_COMPANY = {"", "DOC", "SR", "SEG", "KO", "PR"}
_RETRIEVE_SECONDS = 900
_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Query:
    patient_id: str | None = None
    accession: str | None = None
    since: date | None = None
    until: date | None = None
    birth_date: date | None = None

    def matches(self, found: Dataset) -> bool:
        """The archive takes * and ? as wildcards and may ignore case, so its answers are checked letter for letter."""
        return (
            self.patient_id in (None, text(found, "PatientID"))
            and self.accession in (None, text(found, "AccessionNumber"))
            and self.birth_date in (None, day(found, "PatientBirthDate"))
        )


@dataclass(frozen=True)
class Found:
    uid: str
    date: str
    series: tuple[str, ...]


def archive_of(config: Config) -> Archive:
    if config.archive:
        return config.archive
    if not config.destinations:
        raise UserError("Name the PACS to pull from in an [archive] section.")
    return Archive(**config.destinations[0].model_dump(include={"ae_title", "host", "port", "tls"}))


def retrieval(archive: Archive) -> str:
    return _GET if archive.retrieve == "get" else _MOVE


def find(config: Config, query: Query) -> list[Found]:
    """The studies that hold pictures which may be of eyes, oldest first."""
    span = "-".join(f"{edge:%Y%m%d}" if edge else "" for edge in (query.since, query.until))
    keys = {"PatientID": query.patient_id, "AccessionNumber": query.accession, "StudyDate": span.strip("-") and span}
    with _connected(config, FIND) as association:
        studies = _ask(association, "STUDY", StudyInstanceUID="", PatientBirthDate="", ModalitiesInStudy="", **keys)
        found = []
        for study in filter(query.matches, studies):
            stated = {*text(study, "ModalitiesInStudy").split("\\")} - {""}
            if stated and not stated & (_EYE_MODALITIES | _GENERAL_MODALITIES):
                continue
            study_uid = text(study, "StudyInstanceUID")
            series = _ask(association, "SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID="", Modality="")
            modalities = {text(one, "Modality") for one in series}
            wanted = _EYE_MODALITIES | _GENERAL_MODALITIES
            if modalities & _EYE_MODALITIES or (modalities & wanted and modalities <= wanted | _COMPANY):
                uids = tuple(text(one, "SeriesInstanceUID") for one in series if text(one, "Modality") in wanted)
                found.append(Found(study_uid, str(day(study, "StudyDate") or ""), uids))
    return sorted(found, key=lambda study: study.date)


def is_known(ledger: Ledger, study: Found) -> bool:
    """Whether it has a result of its own. Back-filling again is harmless, and mends a transfer that broke off."""
    with ledger.reading() as session:
        return bool(
            session.scalar(select(Study.id).filter_by(uid=study.uid, backfill=False).where(Study.visit.is_not(None)))
        )


def retrieve(ledger: Ledger, config: Config, study: Found, *, backfill: bool) -> tuple[int, int]:
    """How many objects arrived, and how many failed."""
    archive, title = archive_of(config), config.listener.ae_title
    arrived = failed = 0

    def store(event: evt.Event) -> int:
        return intake.receive(ledger, config, event.dataset_path, archive.ae_title, backfill=backfill).status

    # Objects stream into a temporary file on the spool's own file system, and are then renamed into it.
    _config.STORE_RECV_CHUNKED_DATASET, tempfile.tempdir = True, str(config.data_dir / INCOMING)
    with _connected(config, retrieval(archive), store) as association:
        association.dimse_timeout = association.network_timeout = _RETRIEVE_SECONDS
        for series in study.series:
            keys = _identifier("SERIES", StudyInstanceUID=study.uid, SeriesInstanceUID=series)
            if archive.retrieve == "get":
                answers = association.send_c_get(keys, _GET)
            else:
                answers = association.send_c_move(keys, title, _MOVE, msg_id=BACKFILL_MESSAGE_ID if backfill else 1)
            *_, (last, _) = answers
            done = sum(last.get(f"NumberOf{kind}Suboperations") or 0 for kind in ("Completed", "Warning"))
            arrived += done
            failed += last.get("NumberOfFailedSuboperations") or int(last.get("Status") != 0 and not done)
            if "Status" not in last:
                raise Unreachable(f"{archive.ae_title} broke off while sending; try again")
    return arrived, failed


class PriorFetcher:
    """Brings in the earlier studies of each patient whom the node sees for the first time."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger, self._retry_at = config, ledger, 0.0

    def fetch_next(self) -> bool:
        with self._ledger.reading() as session:
            study = session.scalar(select(Study).filter_by(wants_priors=True).limit(1))
        if not study or self._ledger.clock() < self._retry_at:
            return False
        try:
            if study.visit:
                self._fetch(Visit.model_validate(study.visit))
        except Unreachable as problem:
            self._retry_at = self._ledger.clock() + _RETRY_SECONDS
            log.warning("priors will be tried again", study=study.uid, problem=str(problem))
            return False
        except UserError as problem:
            log.warning("priors not fetched", study=study.uid, problem=str(problem))
        with self._ledger.writing() as session:
            if current := session.get(Study, study.id):
                current.wants_priors = False
        return True

    def _fetch(self, visit: Visit) -> None:
        query = Query(
            visit.patient.id, until=visit.taken.date(), birth_date=date.fromisoformat(visit.patient.birth_date)
        )
        earlier = [study for study in find(self._config, query) if study.uid != visit.study_uid]
        for study in earlier[-archive_of(self._config).most_priors :]:
            if not is_known(self._ledger, study):
                arrived, failed = retrieve(self._ledger, self._config, study, backfill=True)
                (log.warning if failed else log.info)("prior fetched", study=study.uid, objects=arrived, failed=failed)


@contextmanager
def _connected(config: Config, model: str, store: Any = None) -> Iterator[Association]:
    archive, contexts, roles = archive_of(config), [build_context(model)], []
    if model == _GET:
        contexts += [build_context(name, syntax) for name in GRADED_CLASSES for syntax in TRANSFER_SYNTAXES]
        roles = [build_role(name, scp_role=True) for name in GRADED_CLASSES]
    handlers = [(evt.EVT_C_STORE, store)] if store else []
    association = associate(config.listener.ae_title, archive, contexts, handlers, roles)
    try:
        if model not in {context.abstract_syntax for context in association.accepted_contexts}:
            raise UserError(
                f"{archive.ae_title} does not offer {uid.UID(model).name}. Allow it there, or change archive.retrieve."
            )
        yield association
    finally:
        association.release()


def _identifier(level: str, **keys: str | None) -> Dataset:
    identifier = Dataset()
    if not all((value or "").isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value or "")
    return identifier


def _ask(association: Association, level: str, **keys: str | None) -> list[Dataset]:
    answers = []
    for status, found in association.send_c_find(_identifier(level, **keys), FIND):
        if "Status" not in status:
            raise Unreachable("the archive broke off the query; check that it lets this node's AE title query")
        if code_to_category(status.Status) not in ("Pending", "Success"):
            raise UserError(
                f"The archive answered the query with status {status.Status:04X}. Narrow it, or see its log."
            )
        answers += [found] if found else []
        if len(answers) > MOST_STUDIES:
            association.abort()
            raise UserError(f"More than {MOST_STUDIES:,} studies match. Narrow the dates.")
    return answers
