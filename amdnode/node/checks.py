"""Whether a node with this config could do its job, and what to mend if not."""

import errno
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from amdnode.config.console import Console
from amdnode.config.fields import Sender
from amdnode.config.settings import Archive, Config, Listener
from amdnode.grading.files import outdated_copies
from amdnode.nets.engine import Models
from amdnode.node import health
from amdnode.node.analysis.dirt import dirty_devices
from amdnode.node.delivery.transports import transport_to
from amdnode.node.ledger import integrity
from amdnode.node.ledger.database import FILE_NAME, Ledger
from amdnode.node.ledger.spool import is_occupied
from amdnode.node.network import Unreachable, require_classes
from amdnode.node.receiving import pull
from amdnode.node.receiving.listener import addresses, cannot_listen
from amdnode.node.service import cluster_worker, protocol_of
from amdnode.node.tls import server_context
from amdnode.support.errors import UserError
from amdnode.workers.local import OutOfService


def run_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    """Each check's subject, whether it passed, and what it found."""
    checks: list[tuple[str, Callable[[], str]]] = [
        ("models", partial(_models, config)),
        ("protocols", partial(_protocols, config)),
        ("disk", partial(_disk, config)),
        ("ledger", partial(_ledger, config)),
        ("listener", partial(_port, config, "listener")),
    ]
    if config.console.enabled:
        checks.append(("console", partial(_port, config, "console")))
    checks += [(f"sender {sender.ae_title}", partial(_sender, sender)) for sender in config.senders]
    checks += [(f"destination {peer.key}", partial(_destination, config, peer.key)) for peer in config.recipients]
    if config.archive:
        checks.append(("archive", partial(_archive, config, config.archive)))
    if config.analysis.cluster:
        checks.append(("cluster", partial(_cluster, config)))
    for subject, check in checks:
        yield subject, *_outcome(check)


def test_destination(config: Config, key: str) -> tuple[bool, str]:
    """Whether the destination can be used, and what was found."""
    return _outcome(partial(_destination, config, key))


def _outcome(check: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, check()
    except (UserError, Unreachable) as problem:
        return False, str(problem)


def _ledger(config: Config) -> str:
    integrity.require_whole_or_new(config.data_dir)
    if not (config.data_dir / FILE_NAME).exists():
        return "none yet; `amdnode serve` makes it"
    integrity.require_writable(config.data_dir)
    try:
        ledger = Ledger.existing(config.data_dir)
    except UserError:
        return "whole; it is of another version, and `amdnode serve` migrates an older one"
    with closing(ledger), ledger.reading() as session:
        problems = health.problems(session, config, ledger.clock())
        dirty = "".join(f". Clean the camera {device or 'with no name'}" for device in dirty_devices(session))
    if not problems:
        return f"whole and writable, and nothing is stuck{dirty}"
    if is_occupied(config.data_dir):
        raise UserError(f"It is whole, but {'; '.join(problems)}.")
    return f"whole and writable. When the node last ran, {'; '.join(problems)}"


def _protocols(config: Config) -> str:
    found, folder = [protocol_of(config.analysis).identity], config.analysis.protocols_dir
    if folder and (outdated := outdated_copies(folder)):
        names = ", ".join(path.name for path in outdated)
        found.append(f"These keep the rules of an earlier release: {names}. Run `amdnode protocols {folder}`")
    return ". ".join(found)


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


def _destination(config: Config, key: str) -> str:
    for destination in config.recipients:
        if destination.key == key:
            return transport_to(destination, config.listener.ae_title).check()
    raise UserError("No destination in the config has that name.")


def _archive(config: Config, archive: Archive) -> str:
    wanted = {pull.FIND: "C-FIND", pull.retrieval(archive): f"C-{archive.retrieve.upper()}"}
    return require_classes(config.listener.ae_title, archive, wanted)


def _cluster(config: Config) -> str:
    try:
        with closing(cluster_worker(config.analysis, protocol_of(config.analysis))) as worker:
            return f"{len(worker.fit_workers())} workers have this node's models"
    except (OutOfService, OSError) as problem:
        raise UserError(f"Cannot use the cluster: {problem}.") from None
