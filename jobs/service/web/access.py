"""Find out who is asking, and limit how often each user may ask."""

import hashlib
import json
import logging
import os
import pwd
import secrets
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from somebus_sim.jobs.service import munge
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import write_files

LOGGER = logging.getLogger("somebus")
_SECRET_FILE = "proxy-secret"
_SESSIONS_FILE = "sessions.json"
_SECRET_HEADER = "X-Somebus-Proxy-Secret"
_SESSION_HEADER = "X-Somebus-Session"  # not Authorization, which a proxy's own login may need
_RUN_HEADER = "X-Somebus-Run"
_LINK_LIFETIME = 300  # seconds, enough to paste the link into a browser
_SESSION_LIFETIME = 12 * 3600  # a working day
_TOKENS_A_USER = 20  # so that nobody can fill the memory with them
_REFUSAL = (
    "the credential is missing, false, expired or already used; in a browser, open the link "
    "from `somebus jobs status --link`"
)


class Viewer(NamedTuple):
    """Who is asking. An operator sees all jobs. So does the nameless viewer of a demo."""

    name: str | None
    sees_all: bool


class _Grant(NamedTuple):
    user: str
    expires: float  # a Unix time


class Tokens:
    """Secrets that each stand for a user, for `lifetime` seconds.

    Only their digests are kept. With a `path`, these are kept in that file too, and so outlast a
    restart.

    While the service is down, a stranger can listen on its port, and hear what the open pages send.
    So a page sends a *pass* in place of its token. That is the digest of the token's digest and of
    `run`, which is new at each start. A pass is thus worthless after the next start.
    """

    def __init__(self, lifetime: float, path: Path | None = None) -> None:
        self.run = secrets.token_hex(16)
        self._lifetime = lifetime
        self._path = path
        self._grants = self._read()  # by the token's digest, the oldest first
        self._passes = {self._pass_for(digest): digest for digest in self._grants}

    def issue(self, user: str) -> str:
        """Return a new token, and forget the user's oldest if there are many."""
        now = time.time()
        grants = self._grants.items()
        self._grants = {digest: grant for digest, grant in grants if grant.expires > now}
        own = [digest for digest, grant in self._grants.items() if grant.user == user]
        for digest in own[:-_TOKENS_A_USER]:
            del self._grants[digest]
        token = secrets.token_urlsafe(32)
        self._grants[_digest(token)] = _Grant(user, now + self._lifetime)
        self._passes = {self._pass_for(digest): digest for digest in self._grants}
        self._write()
        return token

    def holder(self, token: str) -> str | None:
        """Return the user for whom a token or its pass stands, if it is still good."""
        grant = self._grants.get(self._key_of(token))
        if grant is None or grant.expires <= time.time():
            return None
        return grant.user

    def redeem(self, token: str) -> str | None:
        """Return the token's `holder`, and make the token invalid."""
        user = self.holder(token)
        if self._grants.pop(self._key_of(token), None) is not None:
            self._write()
        return user

    def _key_of(self, token_or_pass: str) -> str:
        return self._passes.get(token_or_pass) or _digest(token_or_pass)

    def _pass_for(self, digest: str) -> str:
        return _digest(digest + self.run)

    def _read(self) -> dict[str, _Grant]:
        if self._path is None or not self._path.exists():
            return {}
        try:
            stored = json.loads(self._path.read_bytes())
            return {digest: _Grant(str(user), float(expires)) for digest, user, expires in stored}
        except (OSError, ValueError, TypeError):
            LOGGER.warning(f"Cannot read {self._path}, so everybody must log in again.")
            return {}

    def _write(self) -> None:
        if self._path is None:
            return
        rows = [(digest, *grant) for digest, grant in self._grants.items()]
        try:
            write_files({self._path: json.dumps(rows)})
        except InputError as error:
            LOGGER.warning(f"The logins will not outlast a restart: {error}")
            with suppress(OSError):  # or a restart would bring back a session that has been ended
                self._path.unlink()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Access:
    """The three ways to log in: MUNGE, a session that a link opened, and a reverse proxy.

    The arguments are those of `serve`.
    """

    def __init__(
        self,
        state: Path,
        *,
        is_demo: bool,
        operators: list[str],
        proxies: list[str],
        proxy_header: str,
        rate: int,
    ) -> None:
        self.links = Tokens(_LINK_LIFETIME)
        self.sessions = Tokens(_SESSION_LIFETIME, state / _SESSIONS_FILE)
        self._is_demo = is_demo
        self._operators = operators
        self._proxy_addresses = {address for host in proxies for address in _addresses(host)}
        self._proxy_header = proxy_header
        self._proxy_secret = _proxy_secret(state / _SECRET_FILE) if proxies else b""
        self._rate = rate
        self._second = 0
        self._requests: Counter[tuple[str, str]] = Counter()  # in that second, by their sender

    async def viewer(self, request: Request) -> Viewer:
        """Return who sent a request, or refuse it with 401 or 429."""
        if self._is_demo:
            self.count(request)
            return Viewer(None, sees_all=True)
        name = await self._user_name(request)
        self.count(request, name)
        if name is None:
            raise self.refusal()
        return Viewer(name, sees_all=name in self._operators)

    def count(self, request: Request, user: str | None = None) -> None:
        """Count a request, and refuse it with 429 if its sender is over the rate.

        Strangers are counted by their address, so they cannot use up a user's rate.
        """
        second = int(time.monotonic())
        if second != self._second:
            self._second = second
            self._requests.clear()
        sender = ("user", user) if user else ("address", _address(request))
        self._requests[sender] += 1
        if self._requests[sender] > self._rate:
            message = f"at most {self._rate} requests a second are answered"
            raise HTTPException(429, message, {"Retry-After": "1"})

    def refusal(self) -> HTTPException:
        """Return the one answer that every failed login gets."""
        headers = {"WWW-Authenticate": "MUNGE", _RUN_HEADER: self.sessions.run}
        return HTTPException(401, _REFUSAL, headers)

    def log_out(self, request: Request) -> None:
        """End the session that a request carries, if it has one."""
        self.sessions.redeem(request.headers.get(_SESSION_HEADER, ""))

    async def _user_name(self, request: Request) -> str | None:
        credential = munge_credential(request)
        if credential is not None:
            return await run_in_threadpool(_munge_user, credential)
        if self._is_from_proxy(request):
            # If there are two such headers, the browser may have sent one of them.
            names = request.headers.getlist(self._proxy_header)
            return names[0] if len(names) == 1 and names[0] else None
        return self.sessions.holder(request.headers.get(_SESSION_HEADER, ""))

    def _is_from_proxy(self, request: Request) -> bool:
        if _address(request) not in self._proxy_addresses:
            return False
        # On a shared machine anybody can send from the proxy's address, so it takes a secret too.
        secret = request.headers.get(_SECRET_HEADER, "").encode()
        return secrets.compare_digest(secret, self._proxy_secret)


def munge_credential(request: Request) -> str | None:
    """Return the MUNGE credential that a request carries, unchecked."""
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    return credential if scheme.lower() == "munge" else None


def _munge_user(credential: str) -> str | None:
    try:
        user_id = munge.user_id(credential, os.environ.get("MUNGE_SOCKET"))
        return None if user_id is None else pwd.getpwuid(user_id).pw_name
    except KeyError:  # this host knows no such user
        return None
    except (ConnectionError, InputError) as error:  # the latter if its library is missing
        LOGGER.warning(f"Cannot reach MUNGE: {error}")
        raise HTTPException(503, "the service cannot reach MUNGE to check who you are") from None


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _addresses(host: str) -> set[str]:
    try:
        return {str(address[0]) for *_, address in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        raise InputError(f"the proxy {host} is neither an address nor a known host") from None


def _proxy_secret(path: Path) -> bytes:
    """Read the secret that a proxy must send. It is made at the first start."""
    if not (path.exists() and path.read_bytes().strip()):
        write_files({path: secrets.token_hex(32) + "\n"})
    return path.read_bytes().strip()
