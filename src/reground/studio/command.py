"""The command line that does what a request does."""

import shlex

from reground.formats.record import pictures
from reground.spec.source import DEFAULT_MODEL, ModelSource
from reground.studio.schemas import Command
from reground.studio.submission import Submission


def equivalent_command(submission: Submission, source: ModelSource, scene_file: str) -> Command:
    """For the first column. A text that begins with a dash gets a space before it, or it would be read as a flag."""
    scene, words = submission.scene, ["reground", "generate"]
    plain = all(region.model_dump(exclude_defaults=True).keys() == {"phrase", "box"} for region in scene.regions)
    if needs_file := bool(pictures(scene)) or not plain:
        words += ["--scene", scene_file]
    else:
        words.append(_text(scene.prompt))
        words += ["--negative-prompt", _text(scene.negative_prompt)] if scene.negative_prompt else []
        words += ["--canvas", *map(str, scene.canvas)] if scene.canvas else []
        for region in scene.regions:
            words += ["--box", _text(region.phrase), *map(str, region.box or ())]
    model = {
        key: value
        for key, value in source.model_dump(mode="json", exclude={"fingerprints"}).items()
        if value not in (None, DEFAULT_MODEL)
    }
    for key, value in (submission.settings.given_json() | model).items():
        words += _flags(key.replace("_", "-"), value)
    words += ["-n", str(submission.count)] if submission.count > 1 else []
    return Command(command=shlex.join(words), needs_scene_file=needs_file)


def _flags(name: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    if not isinstance(value, list):
        return [f"--{name}", str(value)]
    if name == "classes":
        return ["--classes", *map(_text, value)] if value else []
    flag, items = ("--method", value or ["none"]) if name == "methods" else (f"--{name}", value)
    return [word for item in items for word in (flag, item)]


def _text(text: str) -> str:
    return f" {text}" if text.startswith("-") else text
