"""Whether a node with this config could do its job, and what to mend if not."""

import errno
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial

from pydicom import uid
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import StorageCommitmentPushModel  # type: ignore[attr-defined]

from amdnode.config.console import Console
from amdnode.config.destinations import Destination, WebDestination
from amdnode.config.fields import Peer, Sender
from amdnode.config.settings import Archive, Config, Listener
from amdnode.grading.files import load_protocol
from amdnode.nets.bundle import site_lesion_names
from amdnode.nets.engine import Models
from amdnode.node.delivery.transports import web_request, web_session
from amdnode.node.ledger.spool import is_occupied
from amdnode.node.network import Unreachable, associate
from amdnode.node.receiving import pull
from amdnode.node.receiving.listener import addresses, cannot_listen
from amdnode.node.service import cluster_worker
from amdnode.node.tls import server_context
from amdnode.support.errors import UserError
from amdnode.workers.local import OutOfService

_RESULTS = {
    "seg": (uid.SegmentationStorage, "SEG"),
    "sr": (uid.Comprehensive3DSRStorage, "SR"),
    "pdf": (uid.EncapsulatedPDFStorage, "PDF"),
    "images": (uid.SecondaryCaptureImageStorage, "Secondary Capture"),
}


def run_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    """Each check's subject, whether it passed, and what it found."""
    checks: list[tuple[str, Callable[[], str]]] = [
        ("models", partial(_models, config)),
        (
            "protocols",
            lambda: (
                load_protocol(config.analysis.protocols_dir, site_lesion_names(config.analysis.models_dir)).identity
            ),
        ),
        ("disk", partial(_disk, config)),
        ("listener", partial(_port, config, "listener")),
        *[("console", partial(_port, config, "console"))] * config.console.enabled,
        *((f"sender {sender.ae_title}", partial(_sender, sender)) for sender in config.senders),
        *((f"destination {peer.key}", partial(_destination, config, peer)) for peer in config.destinations),
        *((f"destination {peer.key}", partial(_web_destination, peer)) for peer in config.web_destinations),
        *([("archive", partial(_archive, config, config.archive))] if config.archive else []),
        *([("cluster", partial(_cluster, config))] if config.analysis.cluster else []),
    ]
    for subject, check in checks:
        try:
            yield subject, True, check()
        except (UserError, Unreachable) as problem:
            yield subject, False, str(problem)


def _models(config: Config) -> str:
    models = Models(config.analysis.models_dir, config.analysis.device)
    models.load()
    return f"{len(models)} bundles match their checksums and load on the device {models.device}"


def _disk(config: Config) -> str:
    try:
        nearest = next(folder for folder in (config.data_dir, *config.data_dir.parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        remedy = "Create data_dir for the user that runs amdnode, or name another folder."
        raise UserError(f"Cannot write in {config.data_dir}: {error.strerror}. {remedy}") from None
    free_gb = shutil.disk_usage(nearest).free / 1e9
    if free_gb < config.min_free_gb:
        raise UserError(f"Only {free_gb:.1f} GB are free for data_dir. Free some space, or lower keep_days.")
    return f"{free_gb:.0f} GB free for {config.data_dir}"


def _port(config: Config, section: str) -> str:
    settings: Listener | Console = getattr(config, section)
    host, port = settings.host, settings.port
    if settings.tls:
        server_context(settings.tls)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE and is_occupied(config.data_dir):
            return f"amdnode is running, and {host}:{port} is open"
        if section == "console" and not settings.model_fields_set:
            return f"{host}:{port} is taken, so there will be no console until console.port is set"
        raise cannot_listen(section, host, port, error) from None
    return f"{host}:{port} is free"


def _sender(sender: Sender) -> str:
    if not (found := addresses(sender.host)):
        raise UserError(f"The host {sender.host} does not resolve. Give the sender's IP address.")
    return f"admitted from {', '.join(sorted(found))}"


def _destination(config: Config, peer: Destination) -> str:
    wanted = {name: label for kind, (name, label) in _RESULTS.items() if kind in peer.results}
    return _offers(
        config, peer, wanted | ({StorageCommitmentPushModel: "storage commitment"} if peer.commitment else {})
    )


def _archive(config: Config, archive: Archive) -> str:
    return _offers(config, archive, {pull.FIND: "C-FIND", pull.retrieval(archive): f"C-{archive.retrieve.upper()}"})


def _offers(config: Config, peer: Peer, wanted: Mapping[str, str]) -> str:
    title = config.listener.ae_title
    association = associate(title, peer, [build_context(name) for name in wanted])
    accepted = {context.abstract_syntax for context in association.accepted_contexts}
    association.release()
    if refused := [f"{label} ({name})" for name, label in wanted.items() if name not in accepted]:
        remedy = f"Allow that there for {title}, or take it out of this peer's settings."
        raise UserError(f"It answers, but does not accept {' or '.join(refused)}. {remedy}")
    return f"{peer.host}:{peer.port} answers, and accepts {', '.join(wanted.values())}"


def _web_destination(destination: WebDestination) -> str:
    """An empty store request shows that the path and the credentials are right, and stores nothing."""
    with web_session(destination) as session:
        headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=none'}
        reply = web_request(session, "POST", f"{destination.url}/studies", data=b"--none--\r\n", headers=headers)
    return f"{destination.url} answers (HTTP {reply.status_code} to an empty request)"


def _cluster(config: Config) -> str:
    try:
        with closing(
            cluster_worker(
                config.analysis,
                load_protocol(config.analysis.protocols_dir, site_lesion_names(config.analysis.models_dir)),
            )
        ) as worker:
            return f"{len(worker.fit_workers())} workers have this node's models"
    except (OutOfService, OSError) as problem:
        raise UserError(f"Cannot use the cluster: {problem}.") from None
