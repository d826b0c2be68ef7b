"""Find out who is asking, and hold each user to a rate."""

import logging
import os
import pwd
import secrets
import socket
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from somebus_sim.jobs.service import munge
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import write_files

SECRET_FILE, SECRET_HEADER = "proxy-secret", "X-Somebus-Proxy-Secret"
SESSION_HEADER = "X-Somebus-Session"  # not Authorization, which a proxy's own login may need
LINK_LIFE, SESSION_LIFE = 300, 12 * 3600  # seconds
_TOKENS_A_USER = 20
_REFUSAL = (
    "the credential is missing, false, expired or already used; in a browser, open the link "
    "from `somebus jobs status --link`"
)


class Viewer(NamedTuple):
    """Who asks. In a demo it is nobody, who sees everything."""

    name: str | None
    sees_all: bool


class Tokens:
    """Secrets that each stand for a user, for `life` seconds. A restart forgets them."""

    def __init__(self, life: float) -> None:
        self._life = life
        self._holders: dict[str, tuple[str, float]] = {}

    def issue(self, user: str) -> str:
        """Return a new token, and forget the user's oldest if there are many."""
        now, token = time.monotonic(), secrets.token_urlsafe(32)
        oldest = [key for key, (name, _) in self._holders.items() if name == user][:-_TOKENS_A_USER]
        self._holders = {
            key: held for key, held in self._holders.items() if held[1] > now and key not in oldest
        }
        self._holders[token] = user, now + self._life
        return token

    def holder(self, token: str, *, spends: bool = False) -> str | None:
        """Return the user, if the token is still good."""
        user, until = (self._holders.pop if spends else self._holders.get)(token, (None, 0.0))
        return user if until > time.monotonic() else None


class Access:
    """The ways to log in: MUNGE, a session that a link opened, and a named reverse proxy."""

    def __init__(
        self,
        state: Path,
        is_demo: bool,
        operators: list[str],
        proxies: list[str],
        header: str,
        rate: int,
    ) -> None:
        self.is_demo, self._operators, self._header, self._rate = is_demo, operators, header, rate
        self.links, self.sessions = Tokens(LINK_LIFE), Tokens(SESSION_LIFE)
        self._proxies = {address for name in proxies for address in _addresses(name)}
        self._secret = _proxy_secret(state / SECRET_FILE) if proxies else b""
        self._second, self._requests = 0, Counter[tuple[str, str]]()

    async def viewer(self, request: Request) -> Viewer:
        """Return who sent a request, or refuse it with 401 or 429."""
        name = None if self.is_demo else await self._name(request)
        self.count(request, name)
        if name is None and not self.is_demo:
            raise self.refusal()
        return Viewer(name, self.is_demo or name in self._operators)

    def count(self, request: Request, user: str | None = None) -> None:
        """Count a request. Strangers count by their address, and so cannot use up a user's rate."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[key := ("user", user) if user else ("address", _address(request))] += 1
        if self._requests[key] > self._rate:
            raise HTTPException(
                429, f"at most {self._rate} requests a second are answered", {"Retry-After": "1"}
            )

    @staticmethod
    def refusal() -> HTTPException:
        """Return the one answer that every failed login gets."""
        return HTTPException(401, _REFUSAL, {"WWW-Authenticate": "MUNGE"})

    async def _name(self, request: Request) -> str | None:
        scheme, _, proof = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "munge":
            return await run_in_threadpool(_munge_user, proof)
        # On a shared machine anybody can send from the proxy's address, so it takes a secret too.
        secret = request.headers.get(SECRET_HEADER, "").encode()
        if _address(request) in self._proxies and secrets.compare_digest(secret, self._secret):
            names = request.headers.getlist(self._header)
            return names[0] or None if len(names) == 1 else None
        return self.sessions.holder(request.headers.get(SESSION_HEADER, ""))


def _munge_user(credential: str) -> str | None:
    try:
        user = munge.user_id(credential, os.environ.get("MUNGE_SOCKET"))
        return None if user is None else pwd.getpwuid(user).pw_name
    except KeyError:
        return None
    except ConnectionError as error:
        logging.getLogger("somebus").warning(f"Cannot reach MUNGE: {error}")
        raise HTTPException(503, "the service cannot reach MUNGE to check who you are") from None


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _addresses(host: str) -> set[str]:
    try:
        return {str(each[4][0]) for each in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        raise InputError(f"--proxy {host} is neither an address nor a known host") from None


def _proxy_secret(path: Path) -> bytes:
    if not (path.exists() and path.read_bytes().strip()):
        write_files({path: secrets.token_hex(32) + "\n"})
    return path.read_bytes().strip()
