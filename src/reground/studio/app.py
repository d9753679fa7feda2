"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from reground import __version__
from reground.pipeline import Pipeline
from reground.planning.planner import Planner, check_request
from reground.studio.about import describe
from reground.studio.command import equivalent_command
from reground.studio.generation import JobRunner
from reground.studio.guard import Guard
from reground.studio.history import History
from reground.studio.refusals import Refusal, answer_refusal, refusing
from reground.studio.schemas import (
    About,
    Command,
    HistoryEntry,
    JobRequest,
    JobState,
    Opened,
    Planned,
    PlanRequest,
    Problem,
)
from reground.studio.submission import read_scene, read_submission
from reground.studio.tasks import Task, Tasks
from reground.studio.uploads import editable, open_upload

FILE_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


def create_app(
    pipeline: Pipeline,
    history_folder: Path,
    load_planner: Callable[[], Planner],
    token: str | None = None,
    host_names: Collection[str] = (),
    worker: ThreadPoolExecutor | None = None,
) -> FastAPI:
    """The planner is loaded when it is first asked for. With a `token`, every request needs it.

    `worker` has one thread, which should be the one that loaded the model: once two threads have each started
    an OpenMP team, small operations take twice as long.
    """
    about, history, planner = describe(pipeline.model), History(history_folder), cache(load_planner)
    runner = JobRunner(pipeline, history, about.model)
    tasks = Tasks[Any](about.limits.waiting_jobs, worker or ThreadPoolExecutor(1))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        tasks.close()

    app = FastAPI(
        title="ReGround Studio",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        responses={"4XX": {"model": Problem}, 503: {"model": Problem, "description": "The queue is full"}},
    )
    app.add_middleware(Guard, token=token, names=host_names, most_bytes=about.limits.upload_bytes)
    for kind in (Refusal, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, answer_refusal)

    @app.get("/api/about", summary="The model, its defaults, an example and the limits")
    def get_about() -> About:
        return about

    @app.post("/api/jobs", status_code=202, summary="Check a scene and queue its images")
    def add_job(request: JobRequest) -> JobState:
        tasks.check_room()
        return _state(tasks.submit(partial(runner.run, read_submission(pipeline, request, about.limits))))

    @app.get("/api/jobs/{id}", summary="A job's state, once it has ended or `wait` seconds have passed")
    async def get_job(id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0, preview: bool = False) -> JobState:
        task = tasks.find(id)
        task.preview_wanted |= preview
        await _ended(task, wait)
        return _state(task)

    @app.delete("/api/jobs/{id}", summary="Cancel a job")
    async def cancel_job(id: str) -> JobState:
        (task := tasks.find(id)).cancel()
        return _state(task)

    @app.post("/api/plan", summary="Have the language model lay a prompt out, or change a scene")
    async def plan(request: PlanRequest) -> Planned:
        scene = None if request.scene is None else await run_in_threadpool(read_scene, request.scene)
        with refusing("text"):
            check_request(request.text)
        task = tasks.submit(lambda _: planner().edit(scene, request.text) if scene else planner().plan(request.text))
        await _ended(task, None)
        if not task.result:
            raise Refusal(task.problem.message if task.problem else "The server is stopping.", "text", 502)
        return Planned(scene=editable(task.result.scene), repairs=list(task.result.repairs))

    @app.post("/api/open", summary="Read a scene file, an earlier PNG or a photo", openapi_extra=FILE_BODY)
    async def open_file(request: Request, as_photo: bool = False) -> Opened:
        data = await request.body()
        with refusing("file"):
            return await run_in_threadpool(open_upload, data, as_photo)

    @app.post("/api/command", summary="The command line that makes the same images")
    def get_command(request: JobRequest) -> Command:
        return equivalent_command(read_submission(pipeline, request, about.limits), pipeline.model.source)

    @app.get("/api/history", summary="Finished jobs, the newest first")
    def get_history(before: str | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 40) -> list[HistoryEntry]:
        return list(islice(history.entries(before), limit))

    @app.get("/api/history/{id}/request", summary="What to post to /api/jobs to make an entry again")
    def get_request(id: str) -> FileResponse:
        return FileResponse(history.file(id, "request.json"))

    @app.get("/api/history/{id}/{number}.png", summary="An image, with its scene and settings inside")
    def get_picture(id: str, number: int) -> FileResponse:
        return FileResponse(history.file(id, f"{number}.png"))

    @app.delete("/api/history/{id}", status_code=204, summary="Delete an entry and its images")
    def remove_entry(id: str) -> None:
        history.remove(id)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


async def _ended(task: Task[Any], seconds: float | None) -> None:
    """Waits without holding a thread, and leaves the task alone if the client goes away."""
    if not task.ended.done() and seconds != 0:
        await asyncio.wait([asyncio.wrap_future(task.ended)], timeout=seconds)


def _state(task: Task[HistoryEntry]) -> JobState:
    match task.status:
        case "done":
            return JobState(id=task.id, status="done", progress=1, entry=task.result)
        case "running":
            return JobState(
                id=task.id, status="running", stage=task.stage, progress=task.progress, preview=task.preview
            )
        case status:
            return JobState(id=task.id, status=status, problem=task.problem if status == "failed" else None)
