"""TLS contexts from the settings. Version 1.2 is the least, and the other side is always verified where it can be."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from amdnode.config.fields import ClientTls, ServerTls, Tls
from amdnode.support.errors import UserError


def client_context(tls: ClientTls | Tls) -> ssl.SSLContext:
    with _explained(tls):
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
    return context


def server_context(tls: Tls | ServerTls, kind: type[ssl.SSLContext] = ssl.SSLContext) -> ssl.SSLContext:
    """With an authority, a client must show a certificate that it signed."""
    context = kind(ssl.PROTOCOL_TLS_SERVER)
    with _explained(tls):
        context.load_cert_chain(tls.certificate, tls.key, password="")
        if isinstance(tls, Tls):
            context.load_verify_locations(tls.ca)
            context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def _explained(tls: ClientTls | ServerTls | Tls) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        files = ", ".join(str(path) for _, path in tls if path)
        remedy = "They must be PEM files that the node's user can read, and the key must have no password."
        raise UserError(f"Cannot load the TLS files {files}: {error.strerror}. {remedy}") from None
