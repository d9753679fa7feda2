"""What the API takes and gives, and its limits."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, computed_field

from reground.spec.boxes import Box
from reground.spec.scene import Scene
from reground.spec.settings import Settings

Status = Literal["waiting", "running", "done", "failed", "cancelled"]
Stage = Literal["drawing", "retrying", "finishing"]


class Limits(BaseModel):
    upload_bytes: int = 64 * 2**20
    steps: int = 150
    attempts: int = 8
    seeds: int = 8
    waiting_jobs: int = 8
    side: int = Field(description="of an image, in pixels: twice the model's own")


class _Request(BaseModel):
    """Scenes and settings are built later, off the event loop, once it is known that they name no file."""

    model_config = ConfigDict(extra="forbid")


class JobRequest(_Request):
    scene: SkipValidation[Scene] = Field(description="pictures are PNG data URIs, never paths or URLs")
    settings: SkipValidation[Settings | None] = None
    against: SkipValidation[Settings | None] = Field(
        default=None, description="changes to `settings` for a second column, on the same seeds"
    )
    count: int = Field(default=1, description="seeds, from the settings' own upwards")


class PlanRequest(_Request):
    text: str = Field(description="a prompt to lay out or, with `scene`, the change to make")
    scene: SkipValidation[Scene | None] = None


class Problem(BaseModel):
    message: str
    field: str | None = Field(default=None, description="such as prompt, regions.0.box, against.steps, text or file")

    @computed_field(description="the part of the request that has the field: regions.N, or its first name")  # type: ignore[prop-decorator]
    @property
    def place(self) -> str | None:
        names = (self.field or "").split(".")
        return ".".join(names[: 2 if names[0] == "regions" else 1]) or None


class Verdict(BaseModel):
    phrase: str
    box: Box
    verdict: Literal["found", "missing", "unchecked"] | None = None
    iou: float | None = None


class HistoryImage(BaseModel):
    url: str | None = Field(description="None if the safety checker flagged it")
    label: str
    seed: int
    size: tuple[int, int]
    passed: bool | None
    regions: list[Verdict]


class HistoryEntry(BaseModel):
    """A finished job, as the history keeps it."""

    version: Literal[1] = 1
    id: str
    prompt: str
    model: str
    seconds: float
    warnings: list[str]
    pictures: list[HistoryImage]


class JobState(BaseModel):
    id: str
    status: Status
    stage: Stage | None = Field(default=None, description="of a running job")
    progress: float = Field(default=0, description="from 0 to 1")
    preview: str | None = Field(default=None, description="a data URI of the image as it is now foreseen")
    entry: HistoryEntry | None = None
    problem: Problem | None = None


class Planned(BaseModel):
    scene: dict[str, Any]
    repairs: list[str]


class Opened(BaseModel):
    """A scene with any settings that it was made with, or else a photo to paint into."""

    scene: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    photo: str | None = None


class Command(BaseModel):
    command: str = Field(description="for a POSIX shell")
    needs_scene_file: bool = Field(description="the scene has pictures, so the command reads it from scene.json")


class About(BaseModel):
    model: str
    vocabulary: list[str] | None
    example: dict[str, Any]
    defaults: dict[str, Any]
    presets: dict[str, dict[str, Any]]
    settings_schema: dict[str, Any]
    limits: Limits
