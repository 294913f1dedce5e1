"""Errors as a page with a way back, or in the form that a script asked for."""

from collections.abc import Mapping
from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from amdnode.node.ledger.database import LedgerFault
from amdnode.node.review.cases import Conflict, NotFound
from amdnode.support.errors import UserError
from amdnode.web.access import HEADERS
from amdnode.web.caller import Caller, LoginNeeded, wants_json, wants_page
from amdnode.web.rendering import link, render

log = structlog.get_logger()
_LOG_IN = (
    "Log in as one of console.users. To make the first, run `amdnode password`, add [[console.users]] with a name "
    "and that password_hash to the config, and reload the node."
)
_TITLES = {403: "Not for your role", 404: "Not found", 409: "This study has changed", 500: "Something went wrong"}


def install(app: FastAPI) -> None:
    @app.exception_handler(LoginNeeded)
    def log_in(request: Request, _error: LoginNeeded) -> Response:
        if wants_page(request):
            wanted = f"{request.url.path}?{request.url.query}".removesuffix("?") if request.method == "GET" else None
            return RedirectResponse(link("/login", next=wanted), 303)
        # A challenge would make a browser ask for a password in a window of its own, and keep it with no time-out.
        if "sec-fetch-mode" in request.headers:
            return _answer(request, 401, "You are logged out. Log in again in another tab to keep what you typed.")
        return _answer(request, 401, _LOG_IN, {"WWW-Authenticate": 'Basic realm="amdnode", charset="UTF-8"'})

    @app.exception_handler(UserError)
    def explain(request: Request, error: UserError) -> Response:
        if isinstance(error, Conflict) and (me := _caller(request)):
            detail = f"{request.url.path}: the study had changed"
            me.auditor.note("refused", me.name, request.query_params.get("uid"), detail)
        return _answer(request, {NotFound: 404, Conflict: 409, LedgerFault: 503}.get(type(error), 400), str(error))

    @app.exception_handler(HTTPException)
    def refuse(request: Request, error: HTTPException) -> Response:
        message = "The console has no such page." if error.status_code == 404 else error.detail
        return _answer(request, error.status_code, message, error.headers)

    @app.exception_handler(RequestValidationError)
    def correct(request: Request, error: RequestValidationError) -> Response:
        problems = [f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()]
        return _answer(request, 400, f"The request is not complete or not valid ({'; '.join(problems)}).")

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        log.error("console request failed", exc_info=error)
        return _answer(request, 500, "That failed. The node's log says where.", HEADERS)


def _caller(request: Request) -> Caller | None:
    """None if the request failed before its login was checked."""
    return getattr(request.state, "caller", None)


def _answer(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    response: Response
    if wants_page(request):
        title = _TITLES.get(status, HTTPStatus(status).phrase)
        study_uid = request.query_params.get("uid") if status in (400, 409) and request.method == "POST" else None
        response = render(
            request, "error", status, me=_caller(request), title=title, message=message, study_uid=study_uid
        )
    elif wants_json(request):
        response = JSONResponse({"detail": message}, status)
    else:
        response = PlainTextResponse(message, status)
    response.headers.update(headers or {})
    return response
