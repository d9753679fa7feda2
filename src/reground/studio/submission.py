"""From a request to jobs that the model can do within the studio's limits."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from reground.errors import InputError
from reground.evaluation.comparison import Columns, prepare_columns
from reground.formats.paths import refuse_paths
from reground.formats.scenes import scene_json
from reground.pipeline import Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.studio.schemas import JobRequest, Limits, Refusal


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
        raise Refusal(f"The number of seeds is {request.count}. Use 1 to {limits.seeds}.", "count")
    scene, against = read_scene(request.scene), None
    with refusing("settings"):
        settings = Settings(**_as_object(request.settings or {}, "The settings"))
        columns = _columns(pipeline, scene, [settings], request.count, limits)
        settings = settings.replace(seed=next(iter(columns.values()))[0].seed)
    if request.against is not None:
        with refusing("against"):
            against = Settings(**_as_object(request.against, "The other settings")).replace(seed=None)
            columns = _columns(pipeline, scene, [settings, against.over(settings)], request.count, limits)
    return Submission(scene.replace(seed=None), settings, against, request.count, columns)


def _columns(pipeline: Pipeline, scene: Scene, variants: list[Settings], count: int, limits: Limits) -> Columns:
    columns = prepare_columns(pipeline, scene, variants, count=count)
    most = {"steps": limits.steps, "attempts": limits.attempts, "width": limits.side, "height": limits.side}
    for jobs, name in itertools.product(columns.values(), most):
        if (value := getattr(jobs[0].settings, name)) > most[name]:
            raise InputError(
                f"{name} = {value} is over the studio's limit of {most[name]}. Use less, or the command line."
            )
    return columns


def _as_object(fields: Any, name: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise InputError(f"{name} must be a JSON object, {{...}}.")
    return fields


@contextmanager
def refusing(otherwise: str | None) -> Iterator[None]:
    """Refuse bad input at the part of the scene that it names, so that the page can show it there."""
    try:
        yield
    except InputError as error:
        name, *rest = (error.field or "").split(".")
        in_scene = name in ("prompt", "negative_prompt") or (name == "regions" and rest)
        raise Refusal(error, ".".join([name, *rest[:1]]) if in_scene else otherwise) from None
