"""Variants: settings that are compared with each other, and the labels that tell them apart."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from reground.engine.job import Job
from reground.errors import InputError
from reground.methods.registry import source_digests
from reground.pipeline import Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import GROUNDING_SETTINGS, WIRING_TITLES, Settings, format_method, parse_method

Variants = Mapping[str, Settings] | Sequence[Settings]  # under the caller's labels, or to be labelled
ALWAYS_NAMED = ("wiring", "gamma", "methods")


@dataclass(frozen=True)
class VariantLabeller:
    """It holds no weights, so a cluster's driver can have one."""

    grounded: bool
    fields: frozenset[str]  # the settings that have an effect on the model
    method_defaults: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self:
        return cls(pipeline.model.traits.grounded, pipeline.model.traits.settings, pipeline.model.defaults.methods)

    def effective(self, settings: Settings) -> dict[str, Any]:
        """The resolved settings that decide the images, as JSON. A preset has become the values that it stands for."""
        unused = {"preset", *(() if self._grounds(settings) else GROUNDING_SETTINGS)}
        return settings.model_dump(mode="json", include=set(self.fields) - unused)

    def __call__(self, variants: Sequence[Settings]) -> list[str]:
        """Each variant's wiring, gamma and methods, and then every other setting in which the variants differ."""
        rows, labels = [self.effective(settings) for settings in variants], []
        for settings, row in zip(variants, rows, strict=True):
            grounding = WIRING_TITLES.get(
                row.get("wiring", ""), "grounded" if self._grounds(settings) else "no grounding"
            )
            grounding += f", gamma {_text(row['gamma'])}" if "gamma" in row else ""
            differences = [
                f"{key} {_text(value)}"
                for key, value in row.items()
                if key not in ALWAYS_NAMED and any(other.get(key, value) != value for other in rows)
            ]
            labels.append(", ".join([" + ".join([grounding, *map(self._method, row["methods"])]), *differences]))
        return labels

    def _grounds(self, settings: Settings) -> bool:
        return self.grounded and ("gamma" not in self.fields or any(settings.gates()))

    def _method(self, method: str) -> str:
        """Without the parameters that are the model's defaults."""
        name, given = parse_method(method)
        usual = {key: _text(value) for key, value in self.method_defaults.get(name, {}).items()}
        chosen = {key: _text(value) for key, value in given.items() if _text(value) != usual.get(key)}
        return format_method(name, chosen) if given else method


def labelled(pipeline: Pipeline, scenes: Sequence[Scene], variants: Variants) -> dict[str, Settings]:
    """Variants that would make the same images get the same label, and so appear once."""
    if isinstance(variants, Mapping):
        return dict(variants)
    return dict(zip(VariantLabeller.of(pipeline)(resolve(pipeline, scenes, variants)), variants, strict=True))


def resolve(pipeline: Pipeline, scenes: Sequence[Scene], variants: Sequence[Settings]) -> list[Settings]:
    """The variants with the model's defaults filled in, but for a size that differs from scene to scene."""
    resolved = [typical_job(pipeline, scenes, settings).settings for settings in variants]
    by_text: dict[str, Any] = {}
    for settings in resolved:
        for text, method in zip(settings.given_json()["methods"], settings.methods, strict=True):
            if by_text.setdefault(text, method) != method:
                raise InputError(f"Two different methods are both called {text}. Register each by name.", "methods")
    if all((scene.canvas, scene.source_image) == (scenes[0].canvas, scenes[0].source_image) for scene in scenes):
        return resolved
    return [
        full.replace(width=given.width, height=given.height) for full, given in zip(resolved, variants, strict=True)
    ]


def typical_job(pipeline: Pipeline, scenes: Sequence[Scene], settings: Settings) -> Job:
    scene = next((scene for scene in scenes if scene.regions), scenes[0])
    return pipeline.prepare(scene.replace(seed=None), settings.replace(seed=settings.seed or 0))


def try_user_methods(pipeline: Pipeline, job: Job) -> None:
    """Take the first step, so that a loss with no gradient fails before the baselines are drawn."""

    class FirstStepTaken(Exception):
        pass

    def stop(_: object) -> None:
        raise FirstStepTaken

    if source_digests(job.settings.methods):
        with suppress(FirstStepTaken):
            list(pipeline.run([job], watcher=stop))


def _text(value: Any) -> str:
    text = " + ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) or "none"
