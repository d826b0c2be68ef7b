"""Ask a site's service about one's own jobs. This uses only the standard library, to start fast."""

import http.client
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from somebus_sim.jobs.service import munge
from somebus_sim.jobs.sites.sbatch.script import script_options
from somebus_sim.support.errors import InputError

SITE_FILE = "/etc/somebus/site.toml"
DEFAULT_PORT, MOST_LISTED = 8642, 1000
_PATIENCE = 60  # seconds


def job_status(
    job: str | int | None = None,
    *,
    user: str | None = None,
    most: int | None = None,
    server: str | None = None,
) -> dict[str, Any]:
    """Return your waiting and running jobs, as the service's `/api/v1/jobs` gives them.

    Args:
        job: Only this job or array, which may have ended.
        user: For an operator, whose jobs to list. By default it is everybody's.
        most: How many jobs to fetch. By default it is all.
        server: The service's URL. By default it is `SOMEBUS_SERVER`, or the site file's.
    """
    service, jobs = _Service(server), list[Any]()
    path = "jobs" if job is None else "jobs/" + quote(str(job).strip() or "-", safe="")
    while True:
        query = {"limit": min(most or MOST_LISTED, MOST_LISTED), "offset": len(jobs)}
        page = service.ask(f"{path}?{urlencode(query | ({'user': user} if user else {}))}")
        jobs += page["jobs"]
        if not page["jobs"] or len(jobs) >= min(page["total"], most or page["total"]):
            return page | {"jobs": jobs[:most]}


def check_script(
    script: str | os.PathLike[str],
    *,
    risk: float | str = 0.05,
    user: str | None = None,
    server: str | None = None,
) -> dict[str, Any]:
    """Ask whether a batch script could run, when, and what would finish it sooner.

    Nothing is submitted. `risk` is the accepted chance of running out of time, and of memory. An
    operator may name the `user` who would submit it.
    """
    options = script_options(Path(script), os.environ)
    return _Service(server).ask("check", {"options": options, "risk": str(risk), "user": user})


def page_link(server: str | None = None) -> str:
    """Return a link that logs a browser in to the service's page, once and within five minutes."""
    service = _Service(server)
    token = service.ask("links", {})["token"]
    return f"{service.page.rstrip('/')}/" + (f"#login={token}" if token else "")


class _Service:
    def __init__(self, server: str | None) -> None:
        self._site = site = _site_settings()
        url = server or os.environ.get("SOMEBUS_SERVER") or site.get("server")
        if not url:
            raise InputError(
                f"name the service by --server, SOMEBUS_SERVER or `server` in {SITE_FILE}"
            )
        self._url = url if "://" in url else f"http://{url}"
        self.page: str = site.get("page", self._url) if url == site.get("server") else self._url

    def ask(self, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        # A demo needs no credential, so none is made until the service asks for one.
        status, answer = self._send(path, body, {})
        if status in (401, 429):
            socket = os.environ.get("MUNGE_SOCKET") or self._site.get("munge_socket")
            proof = munge.credential(socket, self._service_user())
            status, answer = self._send(path, body, {"Authorization": f"MUNGE {proof}"})
        if status >= 400:
            kind = OSError if status >= 500 or status == 429 else InputError
            raise kind(answer.get("detail", f"{self._url} answered with the status {status}"))
        return answer

    def _service_user(self) -> int | None:
        import pwd  # which Windows lacks

        try:
            name = self._site.get("service_user")
            return None if name is None else pwd.getpwnam(name).pw_uid
        except KeyError:
            raise InputError(f"the site file's service_user, {name}, does not exist") from None

    def _send(
        self, path: str, body: Mapping[str, Any] | None, headers: dict[str, str]
    ) -> tuple[int, dict[str, Any]]:
        kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
        try:
            url = urlsplit(self._url)
            link = kinds[url.scheme](url.hostname or "", url.port, timeout=_PATIENCE)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InputError(
                f"{self._url} is not a URL such as http://login1:{DEFAULT_PORT}"
            ) from None
        try:
            link.request(
                "GET" if body is None else "POST",
                f"{quote(url.path.rstrip('/'))}/api/v1/{path}",
                None if body is None else json.dumps(body),
                headers | {"Content-Type": "application/json"},
            )
            reply = link.getresponse()
            if reply.getheader("Server") != "somebus" and "json" not in reply.getheader(
                "Content-Type", ""
            ):
                raise OSError(
                    f"it answered {reply.status} {reply.reason}, and is not a somebus service"
                )
            text = reply.read()
            return reply.status, json.loads(text) if text.startswith(b"{") else {
                "detail": text.decode()
            }
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise OSError(
                f"cannot ask {self._url}: {getattr(error, 'strerror', None) or error}"
            ) from None
        finally:
            link.close()


def _site_settings() -> dict[str, str]:
    path = Path(os.environ.get("SOMEBUS_SITE_FILE", SITE_FILE))
    try:
        return {
            key: str(value) for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()
        }
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
