"""Runs a real `amdnode serve` beside the built-in PACS, and collects what it sends back."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image
from pydicom import Dataset
from sqlalchemy import select

from amdnode.config.file import load_config
from amdnode.demo import overlay, samples
from amdnode.demo.ehr import Ehr
from amdnode.demo.pacs import LOOPBACK, TITLE, Pacs, free_port, send
from amdnode.domain.results import StudyResult
from amdnode.ingest.header import Instance, identify
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.studies import StoredInstance, Study
from amdnode.node.overview import overview
from amdnode.node.receiving import rejections
from amdnode.support.errors import UserError

_CONFIG = """\
data_dir = "data"
min_free_gb = 0
console.enabled = false
listener = {{ port = {node_port}, quiet_seconds = 1 }}
senders = [{{ ae_title = "{title}", host = "{host}" }}]
destinations = [{{ ae_title = "{title}", host = "{host}", port = {pacs_port} }}]
hl7_destinations = [{{ name = "ehr", host = "{host}", port = {ehr_port} }}]
"""


@dataclass(frozen=True)
class Trip:
    summaries: list[StudyResult]
    ignored: list[dict[str, Any]]  # objects of studies that hold no eye image
    received: list[dict[str, Any]]
    messages: list[str]  # HL7, with a segment on each line


def round_trip(files: Sequence[Path], out: Path, models: Path | None, tell: Callable[[str], None]) -> Trip:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="amdnode-demo-")))
        pacs, port = stack.enter_context(closing(Pacs(free_port()))), free_port()
        ehr = stack.enter_context(closing(Ehr()))
        settings = _CONFIG.format(node_port=port, pacs_port=pacs.port, ehr_port=ehr.port, title=TITLE, host=LOOPBACK)
        settings += f"analysis.models_dir = {json.dumps(str(models.resolve()), ensure_ascii=False)}\n" if models else ""
        config, log = folder / "amdnode.toml", folder / "node.log"
        config.write_text(settings, encoding="utf-8")
        command = [sys.executable, "-m", "amdnode", "serve", "--config", str(config)]
        node = stack.enter_context(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
        stack.callback(node.terminate)

        def wait_for(condition: Callable[[], bool]) -> None:
            while not condition():
                if node.poll() is not None:
                    raise UserError(f"The node stopped:\n{log.read_text()}")
                time.sleep(0.1)

        tell(f"Starting the node on {LOOPBACK}:{port} and a PACS on {LOOPBACK}:{pacs.port}")
        objects = samples.user_studies(files) if files else samples.sample_studies()
        wait_for(lambda: '"listening"' in log.read_text())
        for name, status in zip(objects, send(list(objects.values()), port), strict=True):
            tell(f"Sent {name}" if status == 0 else f"The node did not take {name}: unsupported class or syntax")
        tell("Analysing")
        ledger = stack.enter_context(closing(Ledger(folder / "data")))
        wait_for(lambda: _is_idle(overview(ledger, load_config(config))))
        return _collect(ledger, pacs.received, ehr.received, out)


def _is_idle(state: dict[str, Any]) -> bool:
    if state["failing"]:
        raise UserError(f"The analysis failed: {state['failing'][0]['problem']}.")
    return not state["waiting"] and not any(row["pending"] for row in state["destinations"])


def _collect(ledger: Ledger, results: list[Dataset], messages: list[str], out: Path) -> Trip:
    for number, message in enumerate(messages, 1):
        (out / f"ORU-{number}.hl7").write_bytes(message.encode())
    with ledger.reading() as session:
        studies = session.scalars(select(Study).order_by(Study.id)).all()
        stored = session.scalars(select(StoredInstance)).all()
        sources = {instance.uid: identify(ledger.data_dir / str(instance.file)) for instance in stored}
        return Trip(
            [study.revisions[-1].summary for study in studies if study.revisions],
            [
                {"instance": instance.uid, "reason": instance.declined}
                for study in studies
                if not study.revisions
                for instance in study.instances
            ]
            + [{"instance": f"{row.count} not kept", "reason": row.reason} for row in rejections.latest(session)],
            [_save(result, sources, out) for result in results],
            [message.replace("\r", "\n") for message in messages],
        )


def _save(result: Dataset, sources: dict[str, Instance], out: Path) -> dict[str, Any]:
    path = out / f"{result.Modality}-{result.SOPInstanceUID[-8:]}.dcm"
    result.save_as(path, enforce_file_format=True)
    names = [path.name]
    if result.Modality == "SEG":
        Image.fromarray(overlay.draw(result, sources)).save(path.with_suffix(".png"), compress_level=1)
        names.append(path.with_suffix(".png").name)
    elif result.Modality == "DOC":
        path.with_suffix(".pdf").write_bytes(result.EncapsulatedDocument)
        names.append(path.with_suffix(".pdf").name)
    return {"series": result.SeriesDescription, "files": ", ".join(names)}
