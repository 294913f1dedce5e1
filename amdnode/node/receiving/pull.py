"""Fetches eye studies from the archive: C-FIND, then C-MOVE or C-GET of their picture series."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
from amdnode.ingest.header import day, numbers, text
from amdnode.ingest.pixels import TRANSFER_SYNTAXES
from amdnode.ingest.triage import GRADED_CLASSES
from amdnode.node.ledger import state
from amdnode.node.ledger.database import Ledger, LedgerFault
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.ledger.spool import INCOMING
from amdnode.node.ledger.timing import is_due
from amdnode.node.network import Unreachable, accepted_classes, associate
from amdnode.node.receiving import intake
from amdnode.node.receiving.listener import BACKFILL_MESSAGE_ID
from amdnode.support.errors import UserError

log = structlog.get_logger()
MOST_STUDIES = 100_000
FIND, _MOVE, _GET = (
    getattr(sop_class, f"StudyRootQueryRetrieveInformationModel{verb}") for verb in ("Find", "Move", "Get")
)
_EYE_MODALITIES = {"OP", "OPT"}
_PICTURE_MODALITIES = _EYE_MODALITIES | {"XC", "OT", "SC", ""}  # an archive may leave the modality out
_COMPANION_MODALITIES = {"DOC", "SR", "SEG", "KO", "PR"}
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
        """The archive takes * and ? as wildcards and may ignore case, so its answers are checked letter for letter.

        The birth date is an optional key. Without it a namesake's study may be fetched, but is never compared with.
        """
        return (
            _agrees(self.patient_id, found, "PatientID")
            and _agrees(self.accession, found, "AccessionNumber")
            and (not self.birth_date or day(found, "PatientBirthDate") in (None, self.birth_date))
        )


def _agrees(asked: str | None, found: Dataset, keyword: str) -> bool:
    if asked is None:
        return True
    return asked == text(found, keyword) if keyword in found else not {"*", "?"} & set(asked)


@dataclass(frozen=True)
class Found:
    uid: str
    date: str
    series: tuple[str, ...]
    instances: int | None  # in those series; None if the archive does not say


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
        for study_uid, study in {text(one, "StudyInstanceUID"): one for one in studies if query.matches(one)}.items():
            stated = {*text(study, "ModalitiesInStudy").split("\\")} - {""}
            if (not stated or stated & _PICTURE_MODALITIES) and (series := _picture_series(association, study_uid)):
                counts = [numbers(one, "NumberOfSeriesRelatedInstances", 1) for one in series.values()]
                total = None if None in counts else sum(int(count[0]) for count in counts if count)
                found.append(Found(study_uid, str(day(study, "StudyDate") or ""), tuple(series), total))
    return sorted(found, key=lambda study: study.date)


def _picture_series(association: Association, study_uid: str) -> dict[str, Dataset]:
    """By UID. General pictures count only beside eye images, or in a study of nothing else."""
    keys = dict.fromkeys(("SeriesInstanceUID", "Modality", "NumberOfSeriesRelatedInstances"), "")
    series = _ask(association, "SERIES", StudyInstanceUID=study_uid, **keys)
    modalities = {text(one, "Modality") for one in series}
    if not (modalities & _EYE_MODALITIES or modalities <= _PICTURE_MODALITIES | _COMPANION_MODALITIES):
        return {}
    return {text(one, "SeriesInstanceUID"): one for one in series if text(one, "Modality") in _PICTURE_MODALITIES}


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

    origin = intake.Origin(
        archive.ae_title, archive.host, intake.Purpose.BACKFILL if backfill else intake.Purpose.ROUTED
    )

    def store(event: evt.Event) -> int:
        return intake.receive(ledger, config, event.dataset_path, origin).status

    # Objects stream into a temporary file on the spool's own file system, and are then renamed into it.
    _config.STORE_RECV_CHUNKED_DATASET, tempfile.tempdir = True, str(config.data_dir / INCOMING)
    with _connected(config, retrieval(archive), store) as association, ExitStack() as stack:
        association.dimse_timeout = association.network_timeout = _RETRIEVE_SECONDS
        stack.callback(state.remove, ledger, state.pulling(study.uid))
        for series in study.series:
            if backfill:
                state.put(ledger, state.pulling(study.uid))
            keys = _identifier("SERIES", StudyInstanceUID=study.uid, SeriesInstanceUID=series)
            if archive.retrieve == "get":
                answers = association.send_c_get(keys, _GET)
            else:
                answers = association.send_c_move(keys, title, _MOVE, msg_id=BACKFILL_MESSAGE_ID if backfill else 1)
            statuses = [status for status, _ in answers]
            if "Status" not in statuses[-1]:
                raise Unreachable(f"{archive.ae_title} broke off while sending; try again")
            done, warned, lost = (
                max(status.get(f"NumberOf{kind}Suboperations") or 0 for status in statuses)  # each may be left out
                for kind in ("Completed", "Warning", "Failed")
            )
            arrived += done + warned
            failed += lost or int(code_to_category(statuses[-1].Status) not in ("Success", "Warning"))
    return arrived, failed


class PriorFetcher:
    """Brings in the earlier studies of each patient whom the node sees for the first time."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config, self._ledger, self._retry_at = config, ledger, 0.0

    def fetch_next(self) -> bool:
        with self._ledger.reading() as session:
            study = session.scalar(select(Study).filter_by(wants_priors=True).limit(1))
        if not study or not is_due(self._retry_at, self._ledger.clock(), _RETRY_SECONDS):
            return False
        try:
            if study.visit:
                self._fetch(Visit.model_validate(study.visit))
        except (Unreachable, LedgerFault) as problem:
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
        for study in reversed(earlier[-archive_of(self._config).most_priors :]):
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
        if model not in accepted_classes(association):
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
