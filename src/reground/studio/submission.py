"""From a request to jobs that the model can do within the studio's limits."""

from dataclasses import dataclass
from typing import Any

from reground.errors import InputError
from reground.evaluation.comparison import Columns, prepare_columns
from reground.formats.paths import refuse_paths
from reground.formats.scenes import scene_json
from reground.pipeline import Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.studio.refusals import Refusal, refusing
from reground.studio.schemas import JobRequest, Limits


@dataclass(frozen=True)
class Submission:
    scene: Scene
    settings: Settings  # as given, with the seed settled
    against: Settings | None
    count: int
    columns: Columns

    def as_request(self) -> dict[str, Any]:
        """What makes the same images again."""
        against = None if self.against is None else self.against.given_json()
        return {
            "scene": scene_json(self.scene),
            "settings": self.settings.given_json(),
            "against": against,
            "count": self.count,
        }


def read_scene(fields: Any) -> Scene:
    with refusing(None):
        refuse_paths(fields)
        return Scene(**_as_object(fields, "The scene"))


def read_submission(pipeline: Pipeline, request: JobRequest, limits: Limits) -> Submission:
    if not 1 <= request.count <= limits.seeds:
        raise Refusal(f"The number of images is {request.count}. Use 1 to {limits.seeds}.", "count")
    scene, against = read_scene(request.scene), None
    with refusing("settings"):
        settings = read_settings(request.settings or {}, limits)
        columns = _columns(pipeline, scene, [settings], request.count, limits)
        settings = settings.replace(seed=next(iter(columns.values()))[0].seed)
    if request.against is not None:
        with refusing("against"):
            against = read_settings(request.against, limits).replace(seed=None)
            columns = _columns(pipeline, scene, [settings, against.over(settings)], request.count, limits)
    return Submission(scene.replace(seed=None), settings, against, request.count, columns)


def _columns(pipeline: Pipeline, scene: Scene, variants: list[Settings], count: int, limits: Limits) -> Columns:
    columns = prepare_columns(pipeline, scene, variants, count=count)
    for jobs in columns.values():
        _check_limits(dict(jobs[0].settings), limits)
    return columns


def read_settings(fields: Any, limits: Limits) -> Settings:
    """Our limits come first, or a message would offer the library's wider ones."""
    _check_limits(_as_object(fields, "The settings"), limits)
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


def _as_object(fields: Any, name: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise InputError(f"{name} must be a JSON object, {{...}}.")
    return fields
