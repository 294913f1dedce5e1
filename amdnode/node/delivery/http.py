"""HTTP to a configured destination, and to nowhere else."""

from typing import Any

import requests

from amdnode.config.destinations import HttpDestination
from amdnode.node.network import SILENCE_SECONDS, Unreachable
from amdnode.node.tls import client_context
from amdnode.support.errors import UserError


class _TlsAdapter(requests.adapters.HTTPAdapter):
    def __init__(self, destination: HttpDestination) -> None:
        self._context = client_context(destination.tls)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def cert_verify(self, *_: Any) -> None:
        """The context verifies. Requests would add its own authorities to the site's."""


class DestinationSession(requests.Session):
    """Raises Unreachable if there is no answer, or if a redirect or a `fatal` status shows the settings to be wrong."""

    def __init__(self, destination: HttpDestination, media_type: str, fatal: tuple[int, ...] = (401, 403, 404)) -> None:
        super().__init__()
        self._url, self._fatal = destination.url, fatal
        self.trust_env = False  # a proxy from the environment is no configured peer
        self.mount("https://", _TlsAdapter(destination))
        self.headers["Accept"] = media_type
        if file := destination.authorization_file:
            try:
                self.headers["Authorization"] = file.read_text(encoding="utf-8-sig").strip()
            except OSError as error:
                raise UserError(f"Cannot read {file}: {error.strerror}. Check authorization_file.") from None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url, options = self._url, options | {"timeout": SILENCE_SECONDS, "allow_redirects": False}
        request.headers.pop("Host", None)  # dicomweb-client sets one that lacks the port
        try:
            reply = super().send(request, **options)
        except requests.exceptions.SSLError:
            raise Unreachable(f"TLS with {url} failed; check both sides' certificates") from None
        except requests.RequestException:
            raise Unreachable(f"{url} does not answer; check that it is running, the url, and any firewall") from None
        if reply.is_redirect or reply.status_code in self._fatal:
            raise Unreachable(f"{url} answered HTTP {reply.status_code}; check the url and authorization_file")
        if reply.status_code in (502, 503, 504):
            raise Unreachable(f"{url} answered HTTP {reply.status_code}; the service is down or full")
        return reply
