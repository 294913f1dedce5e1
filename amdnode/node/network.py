"""pynetdicom, with its unsafe and slow defaults overridden."""

import socket
from collections.abc import Mapping, Sequence
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import AddressInformation

from amdnode import __version__
from amdnode.config.fields import Peer
from amdnode.node.tls import client_context
from amdnode.support.errors import UserError

SILENCE_SECONDS = 60
CONNECT_SECONDS = 10
_PDU_BYTES = 1 << 18
_config.LOG_HANDLER_LEVEL = "none"


class Unreachable(Exception):
    """No association could be had. The message says what to look at."""


def application_entity(title: str) -> AE:
    entity = AE(title)
    entity.implementation_version_name = f"AMDNODE_{__version__}"
    entity.maximum_pdu_size = _PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS
    entity.network_timeout = entity.dimse_timeout = SILENCE_SECONDS
    return entity


def socket_of(event: evt.Event) -> socket.socket | None:
    """None once the connection is closed."""
    return event.assoc.dul.socket.socket if event.assoc.dul.socket else None


def tune_socket(event: evt.Event) -> None:
    """Send small PDUs at once, and give up on a peer that falls silent in the middle of one."""
    if connection := socket_of(event):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(SILENCE_SECONDS)


def acknowledge_at_once(connection: socket.socket) -> None:
    """For after each send. DCMTK holds a message back until its first bytes are acknowledged, and Linux waits 40 ms."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _on_sent(event: evt.Event) -> None:
    if connection := socket_of(event):
        acknowledge_at_once(connection)


def _leave_answers_to_the_asker(association: Association) -> None:
    """pynetdicom's own thread can wake after a request has paused it, and then drops the first answer as unexpected."""
    take = association.dimse.get_msg

    def take_unless_paused(block: bool = False) -> Any:
        return take(block) if block or association._reactor_checkpoint.is_set() else (None, None)

    association.dimse.get_msg = take_unless_paused  # type: ignore[method-assign]


def associate(
    title: str, peer: Peer, contexts: list[PresentationContext], handlers: Sequence[Any] = (), roles: Sequence[Any] = ()
) -> Association:
    """An association that the peer answered. If it took none of the contexts, it is already closed."""
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    try:
        address = AddressInformation(peer.host, peer.port).address
        association = application_entity(title).associate(
            address,
            peer.port,
            [*contexts, build_context(Verification)],
            peer.ae_title,
            bind_address=("::" if ":" in address else "0.0.0.0", 0),
            max_pdu=_PDU_BYTES,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_DATA_SENT, _on_sent), *handlers],
            ext_neg=list(roles),
            tls_args=(client_context(peer.tls), peer.host) if peer.tls else None,
        )
    except OSError:
        raise Unreachable(f"the host name of {where} does not resolve; check the destination's host") from None
    if association.is_rejected:
        raise Unreachable(f"{where} rejected the association; check its AE title, and that it knows {title}")
    if not association.is_established and not association.rejected_contexts:
        suspects = "both sides' TLS certificates" if peer.tls else "any firewall"
        raise Unreachable(f"{where} does not answer; check that it is running, its host and port, and {suspects}")
    _leave_answers_to_the_asker(association)
    return association


def accepted_classes(association: Association) -> set[str]:
    return {str(context.abstract_syntax) for context in association.accepted_contexts}


def require_classes(title: str, peer: Peer, wanted: Mapping[str, str]) -> str:
    """`wanted` gives each SOP class's name for people. Gives what was found."""
    association = associate(title, peer, [build_context(name) for name in wanted])
    accepted = accepted_classes(association)
    association.release()
    if refused := [f"{label} ({name})" for name, label in wanted.items() if name not in accepted]:
        remedy = f"Allow that there for {title}, or take it out of this peer's settings."
        raise UserError(f"It answers, but does not accept {' or '.join(refused)}. {remedy}")
    return f"{peer.host}:{peer.port} answers, and accepts {', '.join(wanted.values())}"
