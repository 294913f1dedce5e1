"""What may ask at all: known host names only, and no other site's page."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool

from amdnode.config.console import Console
from amdnode.web.auditing import Auditor

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class HostAndOriginCheck:
    def __init__(self, settings: Console, auditor: Auditor) -> None:
        self._names = {name.lower() for name in ("localhost", "127.0.0.1", "::1", settings.host, *settings.names)}
        self._auditor = auditor

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self._names:
            response = await self._refuse(request, 421, "This host name is not the console's. Add it to console.names.")
        elif _is_cross_site(request, host):
            response = await self._refuse(request, 403, "Another site may not ask this.")
        else:
            response = await call_next(request)
        response.headers.update(HEADERS)
        return response

    async def _refuse(self, request: Request, status: int, reason: str) -> Response:
        await run_in_threadpool(self._auditor.note_refusal, "refused", address_of(request), reason)
        return PlainTextResponse(reason, status)


def address_of(request: Request) -> str:
    return request.client.host if request.client else "unknown"


def _is_cross_site(request: Request, host: str) -> bool:
    """A link from elsewhere may open a page; nothing from elsewhere may change or embed anything."""
    headers = request.headers
    if request.method == "GET" and headers.get("sec-fetch-dest") == "document":
        return False
    foreign_origin = "origin" in headers and headers["origin"].lower().partition("://")[2] != host
    return foreign_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
