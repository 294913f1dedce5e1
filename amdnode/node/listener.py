"""Accepts C-ECHO and C-STORE from the configured senders. It decodes no pixels and runs no model."""

import ipaddress
import socket
import ssl
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from pydicom import uid
from pynetdicom import AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from amdnode.config import Config
from amdnode.errors import UserError
from amdnode.ingest.header import Unidentifiable, identify
from amdnode.ingest.pixels import MOST_FILE_BYTES
from amdnode.node import commitment, intake
from amdnode.node.ledger import Ledger
from amdnode.node.network import application_entity, tune_socket
from amdnode.tls import server_context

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
_STORAGE = {context.abstract_syntax for context in AllStoragePresentationContexts}
_MOST_MESSAGE_BYTES = 1 << 24  # anything but an object is held in memory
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


class Listener:
    """`config` may be replaced while it runs; its address and TLS change only with a new start."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.config, self._ledger = config, ledger
        self._started: dict[Association, float] = {}
        self._entity = application_entity(config.listener.ae_title)
        self._entity.maximum_associations = MOST_ASSOCIATIONS
        self._server: Any = None

    def start(self) -> None:
        intake.stream_to_disk(self.config)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, _open),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_PDU_RECV, self._note_transfer),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_N_EVENT_REPORT, partial(commitment.on_report, self._ledger)),
            (evt.EVT_DIMSE_SENT, lambda event: self._started.pop(event.assoc, None)),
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
        """What is arriving now. Also removes what an association left half-written when it ended."""
        transfers = []
        for association, started in list(self._started.items()):
            unfinished: Path | None = getattr(association.dimse.message, "_data_set_path", None)
            if association.is_alive():
                transfers.append(Transfer(started, _study_so_far(unfinished)))
            elif self._started.pop(association, None) and unfinished:
                unfinished.unlink(missing_ok=True)
        return transfers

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
            if (may_store and context.abstract_syntax in _STORAGE) or context.abstract_syntax == Verification:
                syntaxes[context.abstract_syntax] += [ts for ts in context.transfer_syntax if ts in TRANSFER_SYNTAXES]
        contexts = [build_context(*pair) for pair in syntaxes.items() if pair[1]]
        event.assoc.acceptor.supported_contexts = contexts + [commitment.report_context()] * may_commit

    def _note_transfer(self, event: evt.Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            self._started.setdefault(event.assoc, self._ledger.clock())
            message: Any = event.assoc.dimse.message
            file = message and (message._data_set_file or message.data_set)
            if file and file.tell() > (MOST_FILE_BYTES if message._data_set_file else _MOST_MESSAGE_BYTES):
                log.warning("object refused", sender=event.assoc.requestor.ae_title, reason="past the size limit")
                event.assoc.dul.socket.close()  # type: ignore[union-attr]

    def _store(self, event: evt.Event) -> int:
        request: Any = event.request
        mover = request.MoveOriginatorApplicationEntityTitle, request.MoveOriginatorMessageID
        backfill = mover == (self.config.listener.ae_title, BACKFILL_MESSAGE_ID)
        sender = event.assoc.requestor.ae_title
        return intake.receive(self._ledger, self.config, event.dataset_path, sender, backfill=backfill).status


def _open(event: evt.Event) -> None:
    tune_socket(event)
    connection = event.assoc.dul.socket and event.assoc.dul.socket.socket
    if isinstance(connection, ssl.SSLSocket):
        try:
            connection.do_handshake()
        except OSError as error:
            reason = getattr(error, "reason", None) or "no handshake"
            log.warning("TLS handshake failed", host=event.assoc.requestor.address, reason=reason)
            connection.close()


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


def _study_so_far(unfinished: Path | None) -> str | None:
    with suppress(Unidentifiable):
        return identify(unfinished).study_uid if unfinished else None
    return None
