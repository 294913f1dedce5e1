"""A request's user and their role, and what every page does on their behalf."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.orm import Session

from amdnode.config.console import Role, User
from amdnode.config.settings import Config
from amdnode.node.ledger.database import Ledger
from amdnode.node.review.queues import Queues
from amdnode.node.service import Service
from amdnode.web.access import address_of
from amdnode.web.auditing import Auditor
from amdnode.web.logins import Logins
from amdnode.web.rendering import render

_BACKGROUND = "x-amdnode-background"  # a header on requests that a page makes by itself


class LoginNeeded(Exception):
    pass


@dataclass(frozen=True)
class Caller:
    request: Request
    user: User

    @property
    def name(self) -> str:
        return self.user.name

    @property
    def service(self) -> Service:
        return self.request.app.state.service

    @property
    def config(self) -> Config:
        return self.service.config

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    @property
    def auditor(self) -> Auditor:
        return self.request.app.state.auditor

    def may(self, *roles: Role) -> bool:
        """Whether they have any of the roles. Staff have all but that of a sender."""
        return self.user.role in roles or (self.user.role == "staff" and roles != ("sender",))

    def queues(self, session: Session) -> Queues:
        return Queues(session, self.config.graders, self.ledger.clock(), self.name, self.config.console.graders)

    def page(self, template: str, **content: Any) -> Response:
        return render(self.request, template, me=self, troubles=self.service.troubles(), **content)

    def go_to(self, location: str) -> Response:
        """After an action. A script on the page is told where, and a plain form is sent there."""
        return JSONResponse({"location": location}) if wants_json(self.request) else RedirectResponse(location, 303)


def admitting(*roles: Role) -> Callable[[Request], Caller]:
    def admit(request: Request) -> Caller:
        if not (user := user_of(request)):
            raise LoginNeeded
        caller = request.state.caller = Caller(request, user)
        if not caller.may(*roles):
            detail = f"{request.method} {request.url.path} needs the role {roles[0]}"
            caller.auditor.note_refusal("refused", user.name, detail)
            raise HTTPException(403, f"This needs the role {' or '.join(roles)}, and yours is {user.role}.")
        return caller

    return admit


def user_of(request: Request) -> User | None:
    logins: Logins = request.app.state.logins
    token, authorization = request.cookies.get(cookie_name(request), ""), request.headers.get("authorization", "")
    user = logins.session_user(token, active=_BACKGROUND not in request.headers)
    return user or logins.check_basic(authorization, address_of(request))


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of one host, and two consoles may be open through one tunnel."""
    return f"amdnode-{request.url.port or 0}"


def wants_json(request: Request) -> bool:
    return "application/json" in request.headers.get("accept", "")


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


Grader = Annotated[Caller, Depends(admitting("grader"))]
Operator = Annotated[Caller, Depends(admitting("operator"))]
Photographer = Annotated[Caller, Depends(admitting("photographer"))]
GraderOrOperator = Annotated[Caller, Depends(admitting("grader", "operator"))]
Person = Annotated[Caller, Depends(admitting("grader", "operator", "photographer"))]
