"""Serves the console from a thread of the node."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from amdnode.node.receiving.listener import cannot_listen
from amdnode.node.service import Service
from amdnode.support.errors import UserError
from amdnode.web import metrics, pages, stow
from amdnode.web.access import AccessControl

log = structlog.get_logger()
_MOST_CONNECTIONS = 128


def build(service: Service) -> FastAPI:
    app, guard = FastAPI(openapi_url=None), AccessControl(service.config.console)
    app.middleware("http")(guard)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(pages.router(service, guard.admitting("staff")))
    app.include_router(stow.router(service, guard.admitting("sender")))

    @app.get("/healthz")
    def health() -> Response:
        troubles = service.troubles()
        return JSONResponse({"healthy": not troubles, "problems": troubles}, 503 if troubles else 200)

    @app.get("/metrics", dependencies=[Depends(guard.admitting("metrics", "staff"))])
    def measurements() -> Response:
        return PlainTextResponse(metrics.exposition(service), media_type=metrics.MEDIA_TYPE)

    @app.exception_handler(UserError)
    def explain(_request: Request, error: UserError) -> Response:
        return PlainTextResponse(str(error), 404)

    @app.exception_handler(Exception)
    async def fail(_request: Request, _error: Exception) -> Response:
        log.exception("console request failed")
        return PlainTextResponse("That failed. The node's log says where.", 500)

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
    tls = settings.tls
    options = uvicorn.Config(
        build(service),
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
    yield
    server.should_exit = True
    thread.join()
    listening.close()
