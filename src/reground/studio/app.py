"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from reground import __version__
from reground.formats.record import Record
from reground.pipeline import Pipeline
from reground.planning.plan import Plan
from reground.planning.planner import Planner, check_request
from reground.studio.about import describe
from reground.studio.command import equivalent_command
from reground.studio.generation import JobRunner
from reground.studio.guard import Guard
from reground.studio.history import History
from reground.studio.planning import LanguageModel
from reground.studio.refusals import Refusal, answer_refusal, refusing
from reground.studio.restoring import Restorer
from reground.studio.schemas import (
    About,
    Command,
    EditRequest,
    HistoryEntry,
    JobRequest,
    JobState,
    Opened,
    Planned,
    PlannerState,
    PlanRequest,
    Problem,
    SettingsRequest,
    StoredRequest,
)
from reground.studio.submission import read_submission, settings_in_force
from reground.studio.tasks import Task, Tasks
from reground.studio.uploads import PREFIX

CACHED = {"Cache-Control": "private, max-age=3600"}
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
    local_llm: str | None = None,
) -> FastAPI:
    """The planner is loaded when it is first asked for, after any download of `local_llm`.

    With a `token`, every request needs it.

    `worker` has one thread, which should be the one that loaded the model: once two threads have each started
    an OpenMP team, small operations take twice as long.
    """
    worker = worker or ThreadPoolExecutor(1)
    about, history = describe(pipeline.model), History(history_folder)
    uploads, restorer = history.uploads, Restorer(pipeline.model, history, history.uploads)
    read = partial(read_submission, pipeline, uploads, about.limits)
    runner, language_model = JobRunner(pipeline, history, about.model), LanguageModel(load_planner, local_llm, worker)
    tasks = Tasks[HistoryEntry](about.limits.waiting_jobs, worker)
    questions = Tasks[Plan](about.limits.waiting_jobs, ThreadPoolExecutor(1))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        tasks.close()
        questions.close()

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

    @app.post("/api/settings", summary="For each column, the value in force of every setting")
    def get_settings(request: SettingsRequest) -> list[dict[str, Any]]:
        return [column.model_dump(mode="json") for column in settings_in_force(pipeline, request, about.limits)]

    @app.post("/api/jobs", status_code=202, summary="Check a scene and queue its images")
    def add_job(request: JobRequest) -> JobState:
        tasks.check_room()
        return _state(tasks.submit(partial(runner.run, read(request))))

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

    @app.get("/api/planner", summary="What the language model has to download before it can answer")
    def get_planner() -> PlannerState:
        return language_model.state()

    @app.post("/api/plan", summary="Have the language model lay a prompt out, or change a scene. Hang up to cancel")
    async def plan(request: PlanRequest, connection: Request) -> Planned:
        with refusing(None):
            scene = None if request.scene is None else await run_in_threadpool(uploads.read_scene, request.scene)
        with refusing("text"):
            check_request(request.text)
        task = questions.submit(partial(language_model.ask, scene, request.text))
        while not task.ended.done():
            await _ended(task, 0.1)
            if await connection.is_disconnected():
                task.cancel()
        if task.status != "done" or not (answer := task.result):
            raise Refusal(task.problem.message if task.problem else "The question was cancelled.", "text", 502)
        planned = await run_in_threadpool(uploads.scene_json, answer.scene)
        return Planned(scene=planned, repairs=[*answer.repairs], changes=[*answer.changes], origins=[*answer.origins])

    @app.post("/api/open", summary="Read a scene file, an earlier PNG or a photo", openapi_extra=FILE_BODY)
    async def open_file(request: Request, as_photo: bool = False) -> Opened:
        data = await request.body()
        with refusing("file"):
            return await run_in_threadpool(restorer.open_file, data, as_photo)

    @app.get("/api/uploads/{digest}", summary="A small JPEG of an uploaded picture")
    def get_upload(digest: str) -> Response:
        with refusing("source_image"):
            return Response(uploads.preview(PREFIX + digest), headers=CACHED, media_type="image/jpeg")

    @app.post("/api/command", summary="The command line that makes the same images")
    def get_command(request: JobRequest, scene_file: str = "scene.json") -> Command:
        return equivalent_command(read(request), pipeline.model.source, scene_file)

    @app.post("/api/scene-file", summary="A file that makes the first image again: its scene, settings and model")
    def get_scene_file(request: JobRequest) -> dict[str, Any]:
        job, source = read(request).first_job, pipeline.model.source
        record = Record.of(job.scene, job.settings, source).to_json(history_folder, embed_pictures=True)
        # With whole paths, since the file may be saved anywhere.
        return record | {"model": source.model_dump(mode="json", exclude_none=True)}

    @app.get("/api/history", summary="Finished jobs, the newest first")
    def get_history(before: str | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 40) -> list[HistoryEntry]:
        return list(islice(history.entries(before), limit))

    @app.get("/api/history/{id}/request", summary="What to post to /api/jobs to make an entry, or one image, again")
    def get_request(id: str, picture: int | None = None) -> StoredRequest:
        with refusing("history"):
            return restorer.request(id, picture)

    @app.post("/api/history/{id}/{number}/edit", summary="What to post to /api/jobs to change one thing in an image")
    def get_edit(id: str, number: int, edit: EditRequest) -> StoredRequest:
        with refusing("history"):
            return restorer.edit(id, number, edit)

    @app.get("/api/history/{id}/{number}.png", summary="An image, with its scene and settings inside")
    def get_picture(id: str, number: int) -> FileResponse:
        return FileResponse(history.file(id, f"{number}.png"))

    @app.delete("/api/history/{id}", status_code=204, summary="Delete an entry, its images, and its uploads but `keep`")
    def remove_entry(id: str, keep: str = "") -> None:
        history.remove(id, keep)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


async def _ended(task: Task[Any], seconds: float) -> None:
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
