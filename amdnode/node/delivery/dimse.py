"""Sends results by C-STORE."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pydicom import uid
from pynetdicom.association import Association
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import StorageCommitmentPushModel  # type: ignore[attr-defined]

from amdnode.config.destinations import Destination
from amdnode.node.delivery import answers
from amdnode.node.delivery.answers import Answer, Disposition
from amdnode.node.network import Unreachable, accepted_classes, associate, require_classes

_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_CLASSES = {
    "seg": (uid.SegmentationStorage, "SEG"),
    "sr": (uid.Comprehensive3DSRStorage, "SR"),
    "pdf": (uid.EncapsulatedPDFStorage, "PDF"),
    "images": (uid.SecondaryCaptureImageStorage, "Secondary Capture"),
}


class DimseTransport:
    def __init__(self, title: str, destination: Destination) -> None:
        self._title, self._destination = title, destination
        self._wanted: dict[str, str] = dict(pair for kind, pair in _CLASSES.items() if kind in destination.results)

    @contextmanager
    def open(self) -> Iterator[answers.Send]:
        """A destination that takes none of its kinds of result is out of order; it refuses no object in particular."""
        contexts = [build_context(name, list(_SYNTAXES)) for name, _ in _CLASSES.values()]
        association = associate(self._title, self._destination, contexts)
        try:
            if not accepted_classes(association) & self._wanted.keys():
                kinds = ", ".join(self._wanted.values())
                raise Unreachable(f"it answers, but accepts none of {kinds}; let {self._title} store those there")
            yield partial(_store, association)
        finally:
            association.release()

    def probe(self) -> None:
        with self.open():
            pass

    def check(self) -> str:
        commitment = {StorageCommitmentPushModel: "storage commitment"} if self._destination.commitment else {}
        return require_classes(self._title, self._destination, self._wanted | commitment)


def _store(association: Association, parcel: answers.Parcel) -> Answer | None:
    result = parcel.result
    if result.class_uid not in accepted_classes(association):
        return Answer(Disposition.REFUSED, f"the destination does not accept {uid.UID(result.class_uid).name}")
    if not association.is_established:
        return None
    if (status := association.send_c_store(parcel.path).get("Status")) is None:
        association.abort()
        return Answer(Disposition.FAILED, "the destination broke off without an answer")
    return answers.of_status(status)
