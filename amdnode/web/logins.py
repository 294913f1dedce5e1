"""Who is asking: passwords, a limit on guessing them, and sessions."""

import base64
import hashlib
import hmac
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import HTTPException

from amdnode.config.console import Console, User
from amdnode.support import passwords
from amdnode.web.auditing import Auditor

_NOBODY = f"scrypt:{'0' * 32}:{'0' * 64}"  # checked for an unknown name, so that the answer takes as long
_GUESS_SECONDS, _GUESSES_A_NAME, _GUESSES_AN_ADDRESS = 300, 5, 50
_LONGEST_SESSION_SECONDS = 12 * 3600


@dataclass
class _Session:
    user: User
    opened: float
    used: float


class Logins:
    def __init__(self, settings: Console, auditor: Auditor, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._auditor, self._clock = settings, auditor, clock
        self._key = secrets.token_bytes(32)
        self._hashing, self._lock = threading.Lock(), threading.Lock()
        self._verified: dict[bytes, User] = {}  # hashing is slow on purpose, and a script sends its password often
        self._failures: deque[tuple[float, str, str]] = deque()  # time, address, name
        self._sessions: dict[bytes, _Session] = {}

    def check(self, name: str, password: str, address: str) -> User | None:
        """Raises 429, without looking at the password, after too many wrong ones from this address."""
        user = next((user for user in self._settings.users if user.name == name), None)
        # What was typed as a name may be a password, so an unknown one is not recorded.
        who, key = user.name if user else "unknown user", self._digest(f"{name}:{password}")
        self._limit_guessing(name, who, address)
        if user and self._verified.get(key) is user:
            return user
        with self._hashing:
            self._limit_guessing(name, who, address)  # again, for guesses that were sent all at once
            if passwords.matches(password, user.password_hash if user else _NOBODY) and user:
                self._verified[key] = user
                return user
            with self._lock:
                self._failures.append((self._clock(), address, name))
        self._auditor.note_refusal("login failed", who, f"from {address}", once=False)
        return None

    def check_basic(self, authorization: str, address: str) -> User | None:
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
        except ValueError:
            return None
        return self.check(name, password, address) if scheme.lower() == "basic" else None

    def open_session(self, user: User) -> str:
        token, now = secrets.token_urlsafe(32), self._clock()
        with self._lock:
            self._sessions = {key: one for key, one in self._sessions.items() if self._is_live(one)}
            self._sessions[self._digest(token)] = _Session(user, now, now)
        return token

    def session_user(self, token: str, *, active: bool) -> User | None:
        """A request that a page makes by itself is not `active`, and does not put off the idle time-out."""
        session = self._sessions.get(self._digest(token))
        if not session or not self._is_live(session):
            return None
        # A photographer's page stands open beside the camera and is never touched.
        if active or session.user.role == "photographer":
            session.used = self._clock()
        return session.user

    def close_session(self, token: str) -> None:
        with self._lock:
            self._sessions.pop(self._digest(token), None)

    def _is_live(self, session: _Session) -> bool:
        now = self._clock()
        return now - session.used < 60 * self._settings.idle_minutes and now - session.opened < _LONGEST_SESSION_SECONDS

    def _limit_guessing(self, name: str, who: str, address: str) -> None:
        now = self._clock()
        with self._lock:
            while self._failures and now - self._failures[0][0] >= _GUESS_SECONDS:
                self._failures.popleft()
            from_here = [one for one in self._failures if one[1] == address]
        at_name = [one for one in from_here if one[2] == name]
        for failures, most in ((at_name, _GUESSES_A_NAME), (from_here, _GUESSES_AN_ADDRESS)):
            if len(failures) >= most:
                wait = math.ceil(failures[-most][0] + _GUESS_SECONDS - now)
                self._auditor.note_refusal("login blocked", who, f"from {address}")
                message = f"Too many wrong passwords. Try again in {math.ceil(wait / 60)} min."
                raise HTTPException(429, message, {"Retry-After": str(wait)})

    def _digest(self, secret: str) -> bytes:
        return hmac.digest(self._key, secret.encode(errors="replace"), hashlib.sha256)
