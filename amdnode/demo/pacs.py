"""A PACS just large enough for the demo: it sends objects, and keeps in memory those that it is sent."""

import socket
from collections.abc import Sequence
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.presentation import build_context

from amdnode.config.destinations import Destination
from amdnode.node.network import application_entity, associate, tune_socket

LOOPBACK = "127.0.0.1"
TITLE = "PACS"
RESULT_CLASSES = (
    uid.SegmentationStorage,
    uid.Comprehensive3DSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.SecondaryCaptureImageStorage,
)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class Pacs:
    def __init__(self, port: int, classes: Sequence[str] = RESULT_CLASSES) -> None:
        self.port = port
        self.received: list[Dataset] = []
        self._entity = application_entity(TITLE)
        handlers: list[Any] = [(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_C_STORE, self.on_store)]
        contexts = [build_context(name, [uid.ExplicitVRLittleEndian]) for name in classes]
        self._entity.start_server((LOOPBACK, port), block=False, evt_handlers=handlers, contexts=contexts)

    def on_store(self, event: evt.Event) -> int:
        stored = event.dataset
        stored.file_meta = event.file_meta
        self.received.append(stored)
        return 0

    def close(self) -> None:
        self._entity.shutdown()


def send(objects: Sequence[Dataset], port: int, called: str = "AMDNODE", calling: str = TITLE) -> list[int | None]:
    """Each object's status; None where the node did not accept its class or transfer syntax."""
    kinds = [(item.SOPClassUID, item.file_meta.TransferSyntaxUID) for item in objects]
    node = Destination(ae_title=called, host=LOOPBACK, port=port)
    association = associate(calling, node, [build_context(*kind) for kind in dict.fromkeys(kinds)])
    accepted = {(context.abstract_syntax, context.transfer_syntax[0]) for context in association.accepted_contexts}
    try:
        return [
            association.send_c_store(item).get("Status") if kind in accepted else None
            for item, kind in zip(objects, kinds, strict=True)
        ]
    finally:
        association.release()
