"""Accepts C-ECHO and C-STORE from the configured senders. It decodes no pixels and runs no model."""

import ipaddress
import socket
import ssl
from collections import defaultdict
from functools import partial
from typing import Any

import structlog
from pynetdicom import evt
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from amdnode.config.settings import Config
from amdnode.ingest.pixels import MOST_FILE_BYTES, TRANSFER_SYNTAXES
from amdnode.node.delivery import commitment
from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import ASSOCIATION, OBJECT
from amdnode.node.network import application_entity, socket_of, tune_socket
from amdnode.node.receiving import intake, rejections
from amdnode.node.receiving.storing import STORAGE_CLASSES, Connection, Request, TooLarge
from amdnode.node.receiving.transfers import Transfers
from amdnode.node.tls import server_context
from amdnode.support.errors import UserError

log = structlog.get_logger()
MOST_ASSOCIATIONS = 32
# The message ID of a C-MOVE that asks for history alone. The archive repeats it with each object that it sends.
BACKFILL_MESSAGE_ID = 41
_UNKNOWN_CALLING_TITLE, _UNKNOWN_CALLED_TITLE = 3, 7


class _LateHandshake(ssl.SSLContext):
    """pynetdicom shakes hands in the thread that accepts, where one silent client would shut all others out."""

    def wrap_socket(self, sock: socket.socket, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(sock, *arguments, **options)


class StorageScp:
    """`config` may be replaced while it runs; its address and TLS change only with a new start."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.config, self._ledger = config, ledger
        self.transfers = Transfers()
        self._entity = application_entity(config.listener.ae_title)
        self._entity.maximum_associations = MOST_ASSOCIATIONS
        self._server: Any = None

    def start(self) -> None:
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._open),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_REJECTED, self._note_no_slots),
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

    def stop_accepting(self) -> None:
        """Take no new association. Those that are open carry on."""
        if server := self._server:
            self._server = None
            server.shutdown()

    def stop(self) -> None:
        self.stop_accepting()
        self._entity.shutdown()

    def is_listening(self) -> bool:
        return bool(self._server) and self._server.socket.fileno() >= 0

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
            event.assoc.acse.send_reject(1, 1, _UNKNOWN_CALLED_TITLE if known else _UNKNOWN_CALLING_TITLE)
            event.assoc.kill()
            if known:
                reason = f"it called the node {request.called_ae_title}"
                self._note(event, ASSOCIATION, reason, f"Have it call the node {self.config.listener.ae_title}.")
            else:
                remedy = "If it should send, add this AE title and host to [[senders]]."
                self._note(event, ASSOCIATION, "it is not a configured sender", remedy)
            return
        syntaxes: dict[str, list[str]] = defaultdict(list)
        for context in request.presentation_context_definition_list:
            name = context.abstract_syntax
            # The sender's first choice in each context, so that it need not transcode. pynetdicom would pick by one
            # order for the whole SOP class, so the proposal is narrowed to that choice.
            chosen = [syntax for syntax in context.transfer_syntax if syntax in TRANSFER_SYNTAXES][:1]
            if chosen and (name == Verification or (may_store and name in STORAGE_CLASSES)):
                context.transfer_syntax = chosen
                syntaxes[name] += chosen
        contexts = [build_context(*pair) for pair in syntaxes.items()]
        if may_commit:
            contexts.append(commitment.report_context())
        event.assoc.acceptor.supported_contexts = contexts
        if not contexts:
            reason = "it proposed only private SOP classes, or transfer syntaxes that the node cannot decode"
            self._note(
                event, OBJECT, reason, "Have it send standard DICOM; the conformance statement lists the syntaxes."
            )

    def _note_no_slots(self, event: evt.Event) -> None:
        """pynetdicom itself rejects an association for this reason alone."""
        remedy = f"The node serves {MOST_ASSOCIATIONS}. Look for a sender that leaves its associations open."
        self._note(event, ASSOCIATION, rejections.NO_SLOTS, remedy)

    def _note(self, event: evt.Event, kind: str, reason: str, remedy: str) -> None:
        requestor: Any = event.assoc.requestor
        title = requestor.primitive.calling_ae_title if requestor.primitive else ""
        rejections.record(self._ledger, kind, title, _address(requestor.address), reason, remedy)

    def _open(self, event: evt.Event) -> None:
        tune_socket(event)
        connection = socket_of(event)
        try:
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
        except OSError as error:
            reason = getattr(error, "reason", None) or "no handshake"
            event.assoc.dul.socket.socket.close()  # type: ignore[union-attr]
            self._note(event, ASSOCIATION, f"the TLS handshake failed: {reason}", "Check both sides' certificates.")
        else:
            Connection(event.assoc, self._store)

    def _store(self, connection: Connection, request: Request) -> int:
        config, requestor = self.config, connection.association.requestor
        origin = intake.Origin(requestor.ae_title, _address(requestor.address), self._purpose(request))
        path, spooled = intake.new_path(config), False
        self.transfers.begin(path, self._ledger.clock())
        try:
            head = connection.receive(request, path, MOST_FILE_BYTES), request.syntax
            receipt = intake.receive(self._ledger, config, path, origin, head)
            spooled = receipt.spooled
            return receipt.status
        except TooLarge:
            reason, remedy = f"it is larger than {MOST_FILE_BYTES:,} bytes", "Export a smaller or compressed scan."
            rejections.record(self._ledger, OBJECT, origin.name, origin.host, reason, remedy)
            raise
        except OSError:
            log.exception("object not stored", sender=origin.name)
            return intake.OUT_OF_RESOURCES
        finally:
            if not spooled:
                path.unlink(missing_ok=True)
            self.transfers.end(path)

    def _purpose(self, request: Request) -> intake.Purpose:
        """Some archives name themselves as the Move Originator, and some name none."""
        title, message_id = request.mover
        if message_id != BACKFILL_MESSAGE_ID:
            return intake.Purpose.ROUTED if message_id else intake.Purpose.UNSTATED
        return intake.Purpose.BACKFILL if title == self.config.listener.ae_title else intake.Purpose.LIKELY_BACKFILL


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
