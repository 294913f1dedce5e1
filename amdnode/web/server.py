"""Serves the console from a thread of the node."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import structlog
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from amdnode.node.periodic import PeriodicTask, repeating
from amdnode.node.receiving.listener import cannot_listen
from amdnode.node.service import Service
from amdnode.web import errors, metrics, stow
from amdnode.web.access import HostAndOriginCheck
from amdnode.web.auditing import Auditor
from amdnode.web.caller import admitting
from amdnode.web.camera.adviser import Adviser
from amdnode.web.logins import Logins
from amdnode.web.pages import audit, camera, figures, grading, images, login, node, search, study, worklist

log = structlog.get_logger()
_MOST_CONNECTIONS = 128


def build(service: Service) -> FastAPI:
    app, settings, auditor = FastAPI(openapi_url=None), service.config.console, Auditor(service.ledger)
    app.state.service, app.state.auditor = service, auditor
    app.state.logins, app.state.adviser = Logins(settings, auditor), Adviser(service)
    app.middleware("http")(HostAndOriginCheck(settings, auditor))
    errors.install(app)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for page in (login, node, worklist, study, images, grading, search, figures, audit, camera):
        app.include_router(page.router)

    def sender(request: Request) -> str:
        return admitting("sender")(request).name

    app.include_router(stow.router(service, sender))

    @app.get("/healthz")
    def health() -> Response:
        troubles = service.troubles()
        return JSONResponse({"healthy": not troubles, "problems": troubles}, 503 if troubles else 200)

    @app.get(
        "/metrics", dependencies=[Depends(admitting("metrics", "operator"))] if settings.metrics_need_login else []
    )
    def measurements() -> Response:
        return PlainTextResponse(metrics.exposition(service), media_type=metrics.MEDIA_TYPE)

    return app


@contextmanager
def serving(service: Service) -> Iterator[None]:
    settings = service.config.console
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listening = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        problem = cannot_listen("console", settings.host, settings.port, error)
        if settings.model_fields_set:
            raise problem from None
        # No one asked for this port, so studies do not wait for it.
        log.warning("no console", problem=str(problem))
        yield
        return
    tls, app = settings.tls, build(service)
    options = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=20,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    server = uvicorn.Server(options)
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    log.info("console", host=settings.host, port=settings.port, tls=bool(tls))
    advising = PeriodicTask("checking images for the photographer", app.state.adviser.work, 0.1, patience=3600)
    with closing(app.state.adviser), repeating([advising], lambda: 2):
        yield
    server.should_exit = True
    thread.join()
    listening.close()
