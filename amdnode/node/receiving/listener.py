"""Accepts C-ECHO and C-STORE from the configured senders. It decodes no pixels and runs no model."""

import ipaddress
import socket
import ssl
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from pydicom import uid
from pynetdicom import evt
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from amdnode.config.settings import Config
from amdnode.ingest.header import Unidentifiable, identify
from amdnode.ingest.pixels import MOST_FILE_BYTES
from amdnode.node.delivery import commitment
from amdnode.node.ledger.database import Ledger
from amdnode.node.network import application_entity, tune_socket
from amdnode.node.receiving import intake
from amdnode.node.receiving.storing import STORAGE_CLASSES, Connection, Request
from amdnode.node.tls import server_context
from amdnode.support.errors import UserError

log = structlog.get_logger()
TRANSFER_SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)
MOST_ASSOCIATIONS = 32
# A C-MOVE with this message ID asks for history alone. What it brings bears that ID, and no routed image does.
BACKFILL_MESSAGE_ID = 41
_UNKNOWN_CALLING_TITLE, _UNKNOWN_CALLED_TITLE = 3, 7


@dataclass(frozen=True)
class Transfer:
    """An object that is still arriving."""

    started: float
    study_uid: str | None  # None until enough of its header is in


class _LateHandshake(ssl.SSLContext):
    """pynetdicom shakes hands in the thread that accepts, where one silent client would shut all others out."""

    def wrap_socket(self, sock: socket.socket, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(sock, *arguments, **options)


class StorageScp:
    """`config` may be replaced while it runs; its address and TLS change only with a new start."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.config, self._ledger = config, ledger
        self._arriving: dict[Path, float] = {}
        self._entity = application_entity(config.listener.ae_title)
        self._entity.maximum_associations = MOST_ASSOCIATIONS
        self._server: Any = None

    def start(self) -> None:
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._open),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_N_EVENT_REPORT, partial(commitment.on_report, self._ledger)),
        ]
        settings = self.config.listener
        tls = server_context(settings.tls, _LateHandshake) if settings.tls else None
        try:
            # Storage contexts come from `_admit` alone, so no failure in there lets a stranger store.
            self._server = self._entity.start_server(
                (settings.host, settings.port),
                block=False,
                ssl_context=tls,
                evt_handlers=handlers,
                contexts=[build_context(Verification)],
            )
        except OSError as error:
            raise cannot_listen("listener", settings.host, settings.port, error) from None
        self._server.socket.listen(MOST_ASSOCIATIONS * 2)  # the default backlog of five drops bursts of senders

    def close_door(self) -> None:
        """Take no new association. Those that are open carry on."""
        if server := self._server:
            self._server = None
            server.shutdown()

    def stop(self) -> None:
        self.close_door()
        self._entity.shutdown()

    def is_listening(self) -> bool:
        return bool(self._server) and self._server.socket.fileno() >= 0

    def transfers(self) -> list[Transfer]:
        return [Transfer(started, _study_so_far(path)) for path, started in self._arriving.copy().items()]

    def _admit(self, event: evt.Event) -> None:
        requestor: Any = event.assoc.requestor
        request = requestor.primitive
        title, address = request.calling_ae_title, _address(requestor.address)
        committers = [one for one in self.config.destinations if one.commitment]
        may_store, may_commit = (
            any(peer.ae_title == title and address in addresses(peer.host) for peer in peers)
            for peers in ([*self.config.senders, *filter(None, [self.config.archive])], committers)
        )
        known = may_store or may_commit
        if not known or request.called_ae_title != self.config.listener.ae_title:
            fix = "call the node by listener.ae_title" if known else "add this AE title and host to [[senders]]"
            titles = {"calling": request.calling_ae_title, "called": request.called_ae_title}
            log.warning("association rejected", **titles, host=requestor.address, fix=fix)
            event.assoc.acse.send_reject(1, 1, _UNKNOWN_CALLED_TITLE if known else _UNKNOWN_CALLING_TITLE)
            event.assoc.kill()
            return
        # In the sender's own order of preference, so that it need not transcode.
        syntaxes: dict[str, list[str]] = defaultdict(list)
        for context in request.presentation_context_definition_list:
            if (may_store and context.abstract_syntax in STORAGE_CLASSES) or context.abstract_syntax == Verification:
                syntaxes[context.abstract_syntax] += [ts for ts in context.transfer_syntax if ts in TRANSFER_SYNTAXES]
        contexts = [build_context(*pair) for pair in syntaxes.items() if pair[1]]
        event.assoc.acceptor.supported_contexts = contexts + [commitment.report_context()] * may_commit

    def _open(self, event: evt.Event) -> None:
        tune_socket(event)
        connection = event.assoc.dul.socket and event.assoc.dul.socket.socket
        try:
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
        except OSError as error:
            reason = getattr(error, "reason", None) or "no handshake"
            log.warning("TLS handshake failed", host=event.assoc.requestor.address, reason=reason)
            event.assoc.dul.socket.socket.close()  # type: ignore[union-attr]
        else:
            Connection(event.assoc, self._store)

    def _store(self, connection: Connection, request: Request) -> int:
        config, sender = self.config, connection.association.requestor.ae_title
        path = intake.new_path(config)
        self._arriving[path], spooled = self._ledger.clock(), False
        try:
            head = connection.receive(request, path, MOST_FILE_BYTES), request.syntax
            backfill = request.mover == (config.listener.ae_title, BACKFILL_MESSAGE_ID)
            receipt = intake.receive(self._ledger, config, path, sender, head, backfill=backfill)
            spooled = receipt.spooled
            return receipt.status
        except OSError:
            log.exception("object not stored", sender=sender)
            return intake.OUT_OF_RESOURCES
        finally:
            if not spooled:
                path.unlink(missing_ok=True)
            del self._arriving[path]


def cannot_listen(section: str, host: str, port: int, error: OSError) -> UserError:
    remedy = f"Change {section}.host or {section}.port, or stop what uses the port."
    return UserError(f"Cannot listen on {host}:{port}: {error.strerror}. {remedy}")


def addresses(host: str) -> set[str]:
    try:
        return {_address(str(found[4][0])) for found in socket.getaddrinfo(host, None)}
    except OSError:
        return set()


def _address(written: str) -> str:
    address = ipaddress.ip_address(written)
    return str(getattr(address, "ipv4_mapped", None) or address)


def _study_so_far(unfinished: Path) -> str | None:
    try:
        return identify(unfinished).study_uid
    except Unidentifiable:
        return None
