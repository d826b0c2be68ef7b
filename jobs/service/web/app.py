"""The service's routes."""

import asyncio
import time
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from somebus_sim import __version__
from somebus_sim.jobs.service.client import MOST_LISTED
from somebus_sim.jobs.service.store import Store
from somebus_sim.jobs.service.web import schema
from somebus_sim.jobs.service.web.access import Access, Viewer
from somebus_sim.jobs.service.web.answers import Answers
from somebus_sim.jobs.service.web.metrics import Metrics
from somebus_sim.jobs.service.web.supervisor import Supervisor

LARGEST_REQUEST, MOST_QUESTIONS, _PATIENCE = 65_536, 16, 50
_ASSETS = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'self'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]
_LOGIN = (
    "Send `Authorization: MUNGE <credential>`, with a new one from `munge -s somebus` "
    "each time, or "
    "`X-Somebus-Session: <session>`. A demo needs neither."
)
Limit = Annotated[int, Query(ge=1, le=MOST_LISTED)]
Offset = Annotated[int, Query(ge=0, le=10**9)]


def build_app(store: Store, access: Access, worker: Supervisor) -> ASGIApp:
    """Return the application. Its routes are coroutines, so one thread alone reads the store."""
    app = FastAPI(
        title="somebus",
        version=__version__,
        description=_LOGIN,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    answers = Answers(store, worker)
    metrics = Metrics(answers, worker)
    _add_answers(app, answers, access)
    _add_questions(app, answers, access, worker)
    _add_logins(app, access)
    _add_open_routes(app, answers, access, metrics)
    app.add_exception_handler(RequestValidationError, _in_plain_words)
    limited = RequestBodyLimitMiddleware(app, LARGEST_REQUEST)

    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_HEADERS]}
                route = getattr(
                    scope.get("route"), "path", "other"
                )  # never the path as it was typed
                metrics.requests.labels(route, message["status"]).observe(
                    time.perf_counter() - began
                )
            await send(message)

        await limited(scope, receive, sending)

    return measured


def _in_plain_words(_: Request, error: Any) -> Response:
    first = error.errors()[0]
    return JSONResponse(
        {"detail": f"{'.'.join(map(ascii, first['loc']))[:100]}: {first['msg']}".replace("'", "")},
        422,
    )


def _add_answers(app: FastAPI, answers: Answers, access: Access) -> None:
    Asker = Annotated[Viewer, Depends(access.viewer)]

    @app.get("/api/v1/jobs", response_model=schema.Jobs)
    async def jobs(
        viewer: Asker, user: str | None = None, limit: Limit = 200, offset: Offset = 0
    ) -> Response:
        """Your jobs that wait or run. An operator gets everybody's, or those of one `user`."""
        return Response(
            answers.jobs(viewer, user, None, limit, offset), media_type="application/json"
        )

    @app.get("/api/v1/jobs/{job_id}", response_model=schema.Jobs)
    async def job(viewer: Asker, job_id: str, limit: Limit = 200, offset: Offset = 0) -> Response:
        """One job, which may have ended, or an array's tasks. Another user's job gives 404."""
        return Response(
            answers.jobs(viewer, None, job_id, limit, offset), media_type="application/json"
        )

    @app.get("/api/v1/cluster", response_model=schema.Cluster)
    async def cluster(viewer: Asker) -> Any:
        """The cluster now, and over the next day if no more jobs were submitted."""
        return answers.document("cluster") | {"service": answers.service(viewer)}

    @app.get("/api/v1/usage", response_model=schema.Usage)
    async def usage(viewer: Asker) -> Any:
        """Hours requested, held, used and lost."""
        return answers.usage(viewer) | {"service": answers.service(viewer)}

    @app.get("/api/v1/accuracy", response_model=schema.Accuracy)
    async def accuracy(viewer: Asker) -> Any:
        """How the first prediction for each of the latest jobs turned out."""
        training = answers.document("training") or None
        return answers.document("accuracy") | {
            "training": training,
            "service": answers.service(viewer),
        }


def _add_questions(app: FastAPI, answers: Answers, access: Access, worker: Supervisor) -> None:
    asking: set[str] = set()

    @app.post("/api/v1/check", response_model=schema.Check)
    async def check(
        viewer: Annotated[Viewer, Depends(access.viewer)], question: schema.Question
    ) -> Any:
        """Whether a job could run, when, and which change would finish it sooner."""
        if not viewer.sees_all and question.user not in (None, viewer.name):
            raise HTTPException(403, "only an operator may ask for another user")
        if viewer.name in asking or worker.waiting >= MOST_QUESTIONS:
            raise HTTPException(
                429,
                "other checks are still being answered; try again in a moment",
                {"Retry-After": "2"},
            )
        user = question.user or viewer.name or ""
        future = worker.ask({"user": user, "options": question.options, "risk": question.risk})
        if (name := viewer.name) is not None:
            asking.add(name)
            future.add_done_callback(lambda _: asking.discard(name))
        try:
            reply = await asyncio.wait_for(asyncio.wrap_future(future), _PATIENCE)
        except TimeoutError:
            raise HTTPException(503, "the service is too busy; try again in a moment") from None
        if "error" in reply:
            raise HTTPException(reply["status"], reply["error"])
        return reply["answer"] | {"service": answers.service(viewer)}


def _add_logins(app: FastAPI, access: Access) -> None:
    @app.post("/api/v1/links")
    async def link(
        viewer: Annotated[Viewer, Depends(access.viewer)], request: Request
    ) -> schema.Token:
        """A token for the page's address, `/#login=<token>`. It works once, within five minutes."""
        if viewer.name is not None and not request.headers.get(
            "Authorization", ""
        ).lower().startswith("munge"):
            raise access.refusal()  # or a session could renew itself for ever
        return schema.Token(token=viewer.name and access.links.issue(viewer.name))

    @app.post("/api/v1/sessions")
    async def session(link: schema.Token, request: Request) -> schema.Token:
        """Exchange a link's token for a session of twelve hours."""
        if (user := access.links.holder(link.token or "", spends=True)) is None:
            access.count(request)
            raise access.refusal()
        return schema.Token(token=access.sessions.issue(user))


def _add_open_routes(app: FastAPI, answers: Answers, access: Access, metrics: Metrics) -> None:
    @app.get("/healthz")
    async def health(response: Response) -> dict[str, str | float | None]:
        """200 with the status `ok`, or 503 with `starting` or `stale`."""
        service = answers.service(Viewer(None, False))
        status = (
            "stale" if service["stale"] else "ok" if answers.document("forecast") else "starting"
        )
        response.status_code = 200 if status == "ok" else 503
        return {"status": status, "age": service["age"]}

    @app.get("/metrics", response_class=Response)
    async def scrape(request: Request) -> Response:
        """Totals for Prometheus."""
        access.count(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    for path, (name, kind) in _ASSETS.items():
        asset: Any = Response((files(__package__) / name).read_bytes(), media_type=kind)
        app.add_route(f"/{path}", asset, ["GET"], include_in_schema=False)
