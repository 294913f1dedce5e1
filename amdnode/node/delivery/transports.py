"""The two ways out: C-STORE and STOW-RS."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import requests
from pydicom import uid
from pynetdicom.association import Association
from pynetdicom.presentation import build_context
from pynetdicom.status import code_to_category

from amdnode.config.destinations import Destination, WebDestination
from amdnode.node.ledger.schema.deliveries import PENDING, REFUSED, SENT, Result
from amdnode.node.network import SILENCE_SECONDS, Unreachable, associate
from amdnode.node.tls import client_context
from amdnode.support.errors import UserError

# The delivery's new state and problem; None if it was not tried.
Answer: TypeAlias = tuple[str, str | None] | None
_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
# SOP class not supported, and data set does not match it: no later try can go better.
_FINAL_STATUSES = (0x0122, *range(0xA900, 0xAA00))
_ALREADY_THERE = 0x0111
_STORED_SEQUENCE, _FAILED_SEQUENCE, _FAILURE_REASON, _INSTANCE_UID = "00081199", "00081198", "00081197", "00081155"


@contextmanager
def open_transport(
    title: str, destination: Destination | WebDestination, classes: Collection[str]
) -> Iterator[Callable[[Path, Result], Answer]]:
    if isinstance(destination, WebDestination):
        with web_session(destination) as session:
            yield partial(_stow, session, destination)
        return
    association = associate(title, destination, [build_context(name, list(_SYNTAXES)) for name in classes])
    try:
        yield partial(_c_store, association)
    finally:
        association.release()


class _Tls(requests.adapters.HTTPAdapter):
    def __init__(self, destination: WebDestination) -> None:
        self._context = client_context(destination.tls)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def cert_verify(self, *_: Any) -> None:
        """The context verifies. Requests would add its own authorities to the site's."""


def web_session(destination: WebDestination) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy from the environment is no configured peer
    session.mount("https://", _Tls(destination))
    session.headers["Accept"] = "application/dicom+json"
    if file := destination.authorization_file:
        try:
            session.headers["Authorization"] = file.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}. Check authorization_file.") from None
    return session


def web_request(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
    try:
        reply = session.request(method, url, timeout=SILENCE_SECONDS, allow_redirects=False, **options)
    except requests.exceptions.SSLError:
        raise Unreachable(f"TLS with {url} failed; check both sides' certificates") from None
    except requests.RequestException:
        raise Unreachable(f"{url} does not answer; check that it is running, the url, and any firewall") from None
    if reply.is_redirect or reply.status_code in (401, 403, 404):
        raise Unreachable(f"{url} answered HTTP {reply.status_code}; check the url and authorization_file")
    return reply


def _c_store(association: Association, path: Path, result: Result) -> Answer:
    if result.class_uid not in {context.abstract_syntax for context in association.accepted_contexts}:
        return REFUSED, f"the destination does not accept {result.modality}"
    if not association.is_established:
        return None
    if (status := association.send_c_store(path).get("Status")) is None:
        association.abort()
        return PENDING, "the destination broke off without an answer"
    return _judged(status)


def _stow(session: requests.Session, destination: WebDestination, path: Path, result: Result) -> Answer:
    boundary = secrets.token_hex(16)
    start, end = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n", f"\r\n--{boundary}--\r\n"
    headers = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'}
    body = start.encode() + path.read_bytes() + end.encode()
    reply = web_request(session, "POST", f"{destination.url}/studies", data=body, headers=headers)
    try:
        told = reply.json()
        stored, failed = (told.get(tag, {}).get("Value", []) for tag in (_STORED_SEQUENCE, _FAILED_SEQUENCE))
        if failed:
            return _judged(int(failed[0][_FAILURE_REASON]["Value"][0]) or 0x0110)
        # A web page that answers 200 to anything has stored nothing.
        if reply.ok and any(item[_INSTANCE_UID]["Value"] == [result.uid] for item in stored):
            return SENT, None
    except (ValueError, LookupError, AttributeError, TypeError):
        pass
    return PENDING, f"the destination answered HTTP {reply.status_code} without confirming the object"


def _judged(status: int) -> Answer:
    if status == _ALREADY_THERE or code_to_category(status) in ("Success", "Warning"):
        return SENT, None
    return REFUSED if status in _FINAL_STATUSES else PENDING, f"the destination answered with status {status:04X}"
