"""The CDS Hooks routes, and the worker pool that handles them outside the event loop."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from datetime import date
from typing import Any

from fastapi import BackgroundTasks, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from pancrisk.cohort.kernel import load_kernel
from pancrisk.programme import ProgrammeFile
from pancrisk.serve import cds_feedback
from pancrisk.serve.cds_service import CdsService, IncompletePrefetchError
from pancrisk.serve.middleware import read_body
from pancrisk.serve.rest import build_json_body_spec
from pancrisk.utils.parallel import limit_jobs

Cards = list[dict[str, Any]]

_worker_services: dict[str, CdsService] = {}


class ServicePool:
    """Runs calls in `worker_count` processes, so that they do not hold the server's GIL.

    With a `worker_count` of 0, or before `start`, they run in threads of this process.
    """

    def __init__(self, services: Mapping[str, CdsService], worker_count: int) -> None:
        self.services, self._worker_count = services, worker_count if services else 0
        self._executor: ProcessPoolExecutor | None = None

    def start(self) -> None:
        if not self._worker_count:
            return
        context = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(
            self._worker_count, context, _initialise_worker, (self.services,)
        )
        for _ in range(self._worker_count):  # the executor starts a process only for a task
            self._executor.submit(os.getpid)

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    async def handle_request(self, name: str, body: bytes, today: date) -> Cards:
        if (executor := self._executor) is None:
            return await run_in_threadpool(self.services[name].handle_request, body, today)
        try:
            return await asyncio.wrap_future(
                executor.submit(_handle_request_in_worker, name, body, today)
            )
        except BrokenProcessPool:
            if executor is self._executor:
                self.start()
            raise HTTPException(503, "A worker process ended. Send the request again.") from None


def _initialise_worker(services: Mapping[str, CdsService]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_services.update(services)
    next(iter(services.values())).check_site_settings()  # loads the libraries before any request
    load_kernel()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _handle_request_in_worker(name: str, body: bytes, today: date) -> Cards:
    with limit_jobs(1):
        return _worker_services[name].handle_request(body, today)


def add_routes(
    app: FastAPI, pool: ServicePool, today: Callable[[], date], programme: ProgrammeFile | None
) -> None:
    cds_feedback.add_routes(app, pool.services, programme)
    descriptions = [service.describe() for service in pool.services.values()]

    @app.get("/cds-services", tags=["CDS Hooks"], summary="Discover the services")
    def discover() -> JSONResponse:
        return JSONResponse({"services": descriptions})

    @app.post(
        "/cds-services/{service}",
        tags=["CDS Hooks"],
        summary="Get a card for an eligible patient",
        responses={412: {"description": "The prefetch lacks what is needed."}},
        openapi_extra={"requestBody": build_json_body_spec({"type": "object"})},
    )
    async def call(service: str, request: Request, tasks: BackgroundTasks) -> JSONResponse:
        if service not in pool.services:
            raise HTTPException(404, "There is no such service. See /cds-services.")
        body = await read_body(request)
        try:
            cards = await pool.handle_request(service, body, today())
        except IncompletePrefetchError as error:
            keys = ", ".join(error.args[0])
            detail = f"Prefetch these in full, as no server is called: {keys}."
            raise HTTPException(412, detail) from None
        if programme is not None and cards and cds_feedback.has_json_content_type(request):
            # After the response, so that a locked programme file does not delay the EHR.
            tasks.add_task(cds_feedback.record_cards, programme, service, body, cards)
        return JSONResponse({"cards": cards})
