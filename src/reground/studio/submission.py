"""From a request to jobs that the model can do within the studio's limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from reground.engine.job import Job
from reground.errors import InputError
from reground.formats.paths import refuse_paths
from reground.formats.scenes import scene_json
from reground.pipeline import Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import WIRING_TITLES, Settings, random_seed
from reground.studio.schemas import JobRequest, Limits, Refusal


@dataclass(frozen=True)
class Submission:
    scene: Scene
    settings: Settings  # as given, with the seed settled
    against: Settings | None
    columns: list[tuple[str, list[Job]]]  # a label, and a job for each seed

    @property
    def count(self) -> int:
        return len(self.columns[0][1])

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
        seed = next(seed for seed in (scene.seed, settings.seed, random_seed()) if seed is not None)
        scene, settings = scene.replace(seed=None), settings.replace(seed=seed)
        columns = [_jobs(pipeline, scene, settings, request.count, limits)]
    if request.against is not None:
        with refusing("against"):
            against = Settings(**_as_object(request.against, "The other settings")).replace(seed=None)
            columns.append(_jobs(pipeline, scene, against.over(settings), request.count, limits))
    labels = _labels([jobs[0].settings for jobs in columns])
    return Submission(scene, settings, against, list(zip(labels, columns, strict=True)))


def _jobs(pipeline: Pipeline, scene: Scene, settings: Settings, count: int, limits: Limits) -> list[Job]:
    jobs = [pipeline.prepare(scene, settings, index) for index in range(count)]
    for name, most in {
        "steps": limits.steps,
        "attempts": limits.attempts,
        "width": limits.side,
        "height": limits.side,
    }.items():
        if (value := getattr(jobs[0].settings, name)) > most:
            raise InputError(f"{name} = {value} is over the studio's limit of {most}. Use less, or the command line.")
    return jobs


def _labels(columns: list[Settings]) -> list[str]:
    """What tells each column from the other."""
    values = [settings.model_dump(mode="json") for settings in columns]
    differing = [key for key in values[0] if key != "wiring" and values[0][key] != values[-1][key]]

    def words(key: str, value: Any) -> str:
        return f"{key} {(' + '.join(value) or 'none') if isinstance(value, list) else value}"

    return [
        ", ".join([WIRING_TITLES[column["wiring"]], *(words(key, column[key]) for key in differing)])
        for column in values
    ]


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
