"""Who may ask: known host names only, no other site's page, and a login where one is needed."""

import base64
import hmac
import secrets
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from amdnode.config.console import Console, User
from amdnode.support import passwords

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LOG_IN = (
    "Log in as one of console.users. To make the first, run `amdnode password`, add [[console.users]] with a name "
    "and that password_hash to the config, and reload the node."
)
_NOBODY = f"scrypt:{'0' * 32}:{'0' * 64}"


class AccessControl:
    def __init__(self, settings: Console) -> None:
        self._settings = settings
        self._names = {name.lower() for name in ("localhost", "127.0.0.1", "::1", settings.host, *settings.names)}
        self._key, self._hashing = secrets.token_bytes(32), threading.Lock()
        self._verified: dict[bytes, User] = {}  # hashing is slow on purpose, and a study page asks often

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        response: Response
        if name not in self._names:
            response = PlainTextResponse("This host name is not the console's. Add it to console.names.", 421)
        elif _is_cross_site(request, host):
            response = PlainTextResponse("Another site may not ask this.", 403)
        else:
            response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def admitting(self, *roles: str) -> Callable[[Request], str]:
        """A dependency that gives the caller's name."""

        def admit(request: Request) -> str:
            if "metrics" in roles and not self._settings.metrics_need_login:
                return "console"
            if not (user := self._user(request.headers.get("authorization", ""))):
                challenge = {"WWW-Authenticate": 'Basic realm="amdnode", charset="UTF-8"'}
                raise HTTPException(401, _LOG_IN, challenge)
            if user.role not in roles:
                raise HTTPException(403, f"This needs the role {roles[0]}.")
            return user.name

        return admit

    def _user(self, authorization: str) -> User | None:
        token = hmac.digest(self._key, authorization.encode(), "sha256")
        scheme, _, encoded = authorization.partition(" ")
        if token not in self._verified and scheme.lower() == "basic":
            with suppress(ValueError), self._hashing:
                name, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
                user = next((user for user in self._settings.users if user.name == name), None)
                if passwords.matches(password, user.password_hash if user else _NOBODY) and user:
                    self._verified[token] = user
        return self._verified.get(token)


def _is_cross_site(request: Request, host: str) -> bool:
    """A link from elsewhere may open a page; nothing from elsewhere may change or embed anything."""
    headers = request.headers
    if request.method == "GET" and headers.get("sec-fetch-dest") == "document":
        return False
    foreign_origin = "origin" in headers and headers["origin"].lower().partition("://")[2] != host
    return foreign_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
