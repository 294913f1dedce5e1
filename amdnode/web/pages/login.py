"""Logging in and out, and each role's first page."""

import re

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from amdnode.web.access import address_of
from amdnode.web.caller import Person, cookie_name, user_of
from amdnode.web.inputs import Form
from amdnode.web.logins import Logins
from amdnode.web.rendering import render

router = APIRouter()
_MACHINES = ("metrics", "sender")


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    return _form(request, next)


@router.post("/login")
def log_in(request: Request, form: Form, next: str = "/") -> Response:
    logins: Logins = request.app.state.logins
    name, address = form.get("name", "").strip(), address_of(request)
    try:
        user = logins.check(name, form.get("password", ""), address)
    except HTTPException as limit:
        return _form(request, next, limit.status_code, limit.detail, name)
    if not user:
        return _form(request, next, 403, "The name or the password is wrong.", name)
    if user.role in _MACHINES:
        return _form(request, next, 403, f"The role {user.role} is for a machine, and has no pages.", name)
    request.app.state.auditor.note("logged in", user.name, None, f"from {address}")
    # Only a path of this console: a browser reads // and /\ as another host.
    response = RedirectResponse(next if re.fullmatch(r"/([a-z][!-~]*)?", next) else "/", 303)
    secure = request.url.scheme == "https"
    response.set_cookie(cookie_name(request), logins.open_session(user), httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    user = user_of(request)
    request.app.state.logins.close_session(request.cookies.get(cookie_name(request), ""))
    if user:
        request.app.state.auditor.note("logged out", user.name)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookie_name(request))
    return response


@router.get("/session", status_code=204)
def session(_me: Person) -> None:
    """An open page asks this, so that it can hide its patient when the session has ended."""


def _form(request: Request, wanted: str, status: int = 200, problem: str = "", name: str = "") -> Response:
    users = request.app.state.service.config.console.users
    has_users = any(user.role not in _MACHINES for user in users)
    return render(request, "login", status, next=wanted, problem=problem, name=name, has_users=has_users)
