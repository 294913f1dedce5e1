"""HTTP to a configured destination, and to nowhere else."""

from typing import Any

import requests

from amdnode.config.destinations import HttpDestination
from amdnode.node.network import SILENCE_SECONDS, Unreachable
from amdnode.node.tls import client_context
from amdnode.support.errors import UserError


class _Tls(requests.adapters.HTTPAdapter):
    def __init__(self, destination: HttpDestination) -> None:
        self._context = client_context(destination.tls)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def cert_verify(self, *_: Any) -> None:
        """The context verifies. Requests would add its own authorities to the site's."""


def open_session(destination: HttpDestination, media_type: str) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy from the environment is no configured peer
    session.mount("https://", _Tls(destination))
    session.headers["Accept"] = media_type
    if file := destination.authorization_file:
        try:
            session.headers["Authorization"] = file.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}. Check authorization_file.") from None
    return session


def request(
    session: requests.Session, method: str, url: str, fatal: tuple[int, ...] = (401, 403, 404), **options: Any
) -> requests.Response:
    """A redirect, or a `fatal` status, means that the settings are wrong."""
    try:
        reply = session.request(method, url, timeout=SILENCE_SECONDS, allow_redirects=False, **options)
    except requests.exceptions.SSLError:
        raise Unreachable(f"TLS with {url} failed; check both sides' certificates") from None
    except requests.RequestException:
        raise Unreachable(f"{url} does not answer; check that it is running, the url, and any firewall") from None
    if reply.is_redirect or reply.status_code in fatal:
        raise Unreachable(f"{url} answered HTTP {reply.status_code}; check the url and authorization_file")
    if reply.status_code in (502, 503, 504):
        raise Unreachable(f"{url} answered HTTP {reply.status_code}; the service is down or full")
    return reply
