"""From a request to jobs that the model can do within the studio's limits."""

from dataclasses import dataclass
from typing import Any

from reground.engine.framing import result_size
from reground.engine.job import Job
from reground.errors import InputError
from reground.evaluation.comparison import Columns, prepare_columns
from reground.pipeline import Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.studio.refusals import Refusal, refusing
from reground.studio.schemas import JobRequest, Limits, SettingsRequest, StoredRequest
from reground.studio.uploads import Uploads


@dataclass(frozen=True)
class Submission:
    scene: Scene
    settings: Settings  # as given, with the seed settled
    against: Settings | None
    count: int
    columns: Columns

    def stored(self, uploads: Uploads) -> StoredRequest:
        """What makes the same images again."""
        against = None if self.against is None else self.against.given_json()
        scene = uploads.scene_json(self.scene)
        return StoredRequest(scene=scene, settings=self.settings.given_json(), against=against, count=self.count)

    @property
    def first_job(self) -> Job:
        return next(iter(self.columns.values()))[0]


def read_submission(pipeline: Pipeline, uploads: Uploads, limits: Limits, request: JobRequest) -> Submission:
    if not 1 <= request.count <= limits.seeds:
        raise Refusal(f"The number of images is {request.count}. Use 1 to {limits.seeds}.", "count")
    with refusing(None):
        scene, against = uploads.read_scene(request.scene), None
    with refusing("settings"):
        settings = read_settings(request.settings or {}, limits)
        columns = _columns(pipeline, scene, [settings], request.count, limits)
        settings = settings.replace(seed=next(iter(columns.values()))[0].seed)
    if request.against is not None:
        with refusing("against"):
            against = read_settings(request.against, limits).replace(seed=None)
            columns = _columns(pipeline, scene, [settings, against.over(settings)], request.count, limits)
    return Submission(scene.replace(seed=None), settings, against, request.count, columns)


def settings_in_force(pipeline: Pipeline, request: SettingsRequest, limits: Limits) -> list[Settings]:
    """What each column's settings come to, as far as that does not depend on the scene."""
    with refusing("settings"):
        columns = [read_settings(request.settings or {}, limits)]
    with refusing("against"):
        if request.against is not None:
            columns.append(read_settings(request.against, limits).over(columns[0]))
        columns = [column.over(pipeline.model.defaults.settings) for column in columns]
    return [column.replace(verify=column.verifies) for column in columns]


def _columns(pipeline: Pipeline, scene: Scene, variants: list[Settings], count: int, limits: Limits) -> Columns:
    columns = prepare_columns(pipeline, scene, variants, count=count)
    for jobs in columns.values():
        settings = jobs[0].settings
        _check_limits(dict(settings), limits)
        size = result_size(scene, jobs[0].size)
        if (side := max(size) * (settings.upscale or 0)) > limits.enlarged_side:
            raise InputError(
                f"The enlarged side would be {side:g} pixels, over the studio's limit of {limits.enlarged_side}. "
                "Use a lower factor, or reground generate.",
                "upscale",
            )
    return columns


def read_settings(fields: Any, limits: Limits) -> Settings:
    """Our limits come first, or a message would offer the library's wider ones."""
    if not isinstance(fields, dict):
        raise InputError("The settings must be a JSON object, {...}.")
    _check_limits(fields, limits)
    return Settings(**fields)


def _check_limits(settings: dict[str, Any], limits: Limits) -> None:
    bounds = {"steps": limits.steps, "attempts": limits.attempts, "width": limits.side, "height": limits.side}
    for name, most in bounds.items():
        try:
            value = float(settings.get(name, 0))
        except (TypeError, ValueError, OverflowError):
            continue  # `Settings` says what is wrong with it
        if value > most:
            raise InputError(f"{name} = {value:g} is over the studio's limit of {most}. Use {most} or less.", name)
