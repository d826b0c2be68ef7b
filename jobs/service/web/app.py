"""The service's routes."""

import asyncio
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from somebus_sim import __version__
from somebus_sim.jobs.service.client import MOST_LISTED
from somebus_sim.jobs.service.store import listing
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.web import schema
from somebus_sim.jobs.service.web.access import Access, Viewer, munge_credential
from somebus_sim.jobs.service.web.answers import STRANGER, Answers
from somebus_sim.jobs.service.web.metrics import Metrics
from somebus_sim.jobs.service.web.questions import Mistakes, read_question
from somebus_sim.jobs.service.web.supervisor import Supervisor

_LARGEST_REQUEST = 65_536  # bytes, far more than any script's options
_MOST_OPEN_CHECKS = 16  # the worker answers one at a time, so more would wait too long
_CHECK_TIMEOUT = 50  # seconds, which is less than the clients wait
_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
# Every answer gets these. They keep a browser from loading anything else, and from caching jobs.
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'self'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]
_HOW_TO_LOG_IN = (
    "Send `Authorization: MUNGE <credential>`, with a new one from `munge -s somebus` each time, "
    "or `X-Somebus-Session: <session>`. A demo needs neither."
)
Limit = Annotated[int, Query(ge=1, le=MOST_LISTED)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Search = Annotated[str, Query(max_length=200)]
State = Literal["queued", "running", "waiting", "ended", "all"]


def build_app(store: Store, access: Access, worker: Supervisor) -> ASGIApp:
    """Return the application. Its routes are coroutines, so one thread alone uses `store`."""
    app = FastAPI(
        title="somebus",
        version=__version__,
        description=_HOW_TO_LOG_IN,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    answers = Answers(store, worker)
    metrics = Metrics(answers, worker)
    _add_stored_answers(app, answers, access)
    _add_check(app, answers, access, worker)
    _add_logins(app, access)
    _add_open_routes(app, answers, access, metrics, worker)
    _add_page(app)
    app.add_exception_handler(RequestValidationError, _short_validation_error)
    app.add_exception_handler(Mistakes, _mistakes_by_field)
    return _with_headers_and_timing(RequestBodyLimitMiddleware(app, _LARGEST_REQUEST), metrics)


def _with_headers_and_timing(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Wrap the application, so that every answer gets the security headers and is timed."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_on(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_SECURITY_HEADERS]}
                # The label is the route's pattern, since the path itself may name a job.
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - began
                metrics.requests.labels(route, message["status"]).observe(seconds)
            await send(message)

        await app(scope, receive, send_on)

    return wrapped


def _short_validation_error(_: Request, error: Any) -> Response:
    """Name only the first fault of a request, as in `query.limit: Input should be …`."""
    fault = error.errors()[0]
    place = ".".join(ascii(part) for part in fault["loc"])[:100]
    detail = f"{place}: {fault['msg']}".replace("'", "")
    return JSONResponse({"detail": detail}, 422)


def _mistakes_by_field(_: Request, error: Any) -> Response:
    return JSONResponse({"detail": str(error), "fields": error.fields}, 422)


def _add_stored_answers(app: FastAPI, answers: Answers, access: Access) -> None:
    Asker = Annotated[Viewer, Depends(access.viewer)]

    @app.get("/api/v1/jobs", response_model=schema.Jobs)
    async def jobs(
        viewer: Asker,
        user: str | None = None,
        search: Search = "",
        state: State = "queued",
        limit: Limit = 200,
        offset: Offset = 0,
    ) -> Response:
        """Your jobs, by default those that wait or run.

        Each word of `search` must be a part of the job's id, name or partition, in any case, or
        name its state. A list of ids finds each of them. An operator gets everybody's jobs, or
        those of one `user`.
        """
        query = listing.Query(user, search=search, state=state, limit=limit, offset=offset)
        text = await answers.jobs(viewer, query)
        return Response(text, media_type="application/json")

    @app.get("/api/v1/jobs/{job_id}", response_model=schema.Jobs)
    async def job(viewer: Asker, job_id: str, limit: Limit = 200, offset: Offset = 0) -> Response:
        """One job, which may have ended, or an array's tasks. Another user's job gives 404."""
        text = await answers.jobs(viewer, listing.Query(job_id=job_id, limit=limit, offset=offset))
        return Response(text, media_type="application/json")

    @app.get("/api/v1/cluster", response_model=schema.Cluster)
    async def cluster(viewer: Asker) -> Any:
        """How full the cluster and each partition are, now and over the next day."""
        return answers.document("cluster") | {"service": answers.service(viewer)}

    @app.get("/api/v1/usage", response_model=schema.Usage)
    async def usage(viewer: Asker) -> Any:
        """Hours requested, held, used and lost."""
        return answers.usage(viewer) | {"service": answers.service(viewer)}

    @app.get("/api/v1/accuracy", response_model=schema.Accuracy)
    async def accuracy(viewer: Asker) -> Any:
        """How the first prediction for each of the latest jobs turned out."""
        return {
            **answers.document("accuracy"),
            "training": answers.document("training") or None,
            "service": answers.service(viewer),
        }


def _add_check(app: FastAPI, answers: Answers, access: Access, worker: Supervisor) -> None:
    Asker = Annotated[Viewer, Depends(access.viewer)]
    waiting_users: set[str] = set()  # each may have only one open check

    @app.post("/api/v1/check", response_model=schema.Check)
    async def check(viewer: Asker, question: schema.Question) -> Any:
        """Whether a job could run, when, and which change would finish it sooner."""
        name = viewer.name
        if not viewer.sees_all and question.user not in (None, name):
            raise HTTPException(403, "only an operator may ask for another user")
        if name in waiting_users or worker.open_questions >= _MOST_OPEN_CHECKS:
            message = "other checks are still being answered; try again in a moment"
            raise HTTPException(429, message, {"Retry-After": "2"})

        user = answers.owner(viewer, question.user) or name or ""
        reading = read_question(question)
        job = {"user": user, "options": reading.options, "components": reading.components}
        future = worker.ask(question.model_dump(exclude={"script"}) | job)
        if name is not None:
            waiting_users.add(name)
            future.add_done_callback(lambda _: waiting_users.discard(name))
        try:
            reply = await asyncio.wait_for(asyncio.wrap_future(future), _CHECK_TIMEOUT)
        except TimeoutError:
            raise HTTPException(503, "the service is too busy; try again in a moment") from None
        if "error" in reply:
            raise HTTPException(reply["status"], reply["error"])
        answer = reply["answer"]
        return answer | {
            "options": reading.options,
            "warnings": reading.warnings + answer.get("warnings", []),
            "service": answers.service(viewer),
        }


def _add_logins(app: FastAPI, access: Access) -> None:
    Asker = Annotated[Viewer, Depends(access.viewer)]

    @app.post("/api/v1/links")
    async def link(viewer: Asker, request: Request) -> schema.Token:
        """A token for the page's address, `/#login=<token>`. It works once, within five minutes."""
        if viewer.name is None:  # a demo
            return schema.Token(token=None)
        if munge_credential(request) is None:  # or a session could renew itself for ever
            raise access.refusal()
        return schema.Token(token=access.links.issue(viewer.name))

    @app.post("/api/v1/sessions")
    async def session(link: schema.Token, request: Request) -> schema.Token:
        """Exchange a link's token for a session of twelve hours."""
        user = access.links.redeem(link.token or "")
        if user is None:
            access.count(request)
            raise access.refusal()
        return schema.Token(token=access.sessions.issue(user))

    @app.delete("/api/v1/sessions")
    async def log_out(viewer: Asker, request: Request) -> schema.Token:
        """End the session that the request carries."""
        access.log_out(request)
        return schema.Token(token=None)


def _add_open_routes(
    app: FastAPI, answers: Answers, access: Access, metrics: Metrics, worker: Supervisor
) -> None:
    """Add the routes that need no login."""

    @app.get("/healthz")
    async def health(response: Response) -> dict[str, str | float | None]:
        """200 with `ok` if questions can be answered, or 503 with `starting` or `stale`."""
        service = answers.service(STRANGER)
        if service["stale"]:
            status = "stale"
        elif worker.is_answering:
            status = "ok"
        else:
            status = "starting"
        response.status_code = 200 if status == "ok" else 503
        return {"status": status, "age": service["age"]}

    @app.get("/metrics", response_class=Response)
    async def scrape(request: Request) -> Response:
        """Totals for Prometheus."""
        access.count(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _add_page(app: FastAPI) -> None:
    """Add a route for each file of the page. They are read now, so an upgrade cannot mix them."""
    for path in _PAGE.rglob("*"):
        if path.suffix in _MEDIA_TYPES:
            route = "/" + path.relative_to(_PAGE).as_posix().removesuffix("page.html")
            response: Any = Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])
            app.add_route(route, response, ["GET"], include_in_schema=False)
