"""What the API takes and gives, and its limits."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation, computed_field

from reground.spec.boxes import Box
from reground.spec.scene import MOST_CHARACTERS, Scene
from reground.spec.settings import Settings

Status = Literal["waiting", "running", "done", "failed", "cancelled"]
Stage = Literal["drawing", "retrying", "enlarging", "finishing"]


class Limits(BaseModel):
    upload_bytes: int = 64 * 2**20
    steps: int = 150
    attempts: int = 8
    seeds: int = 8
    waiting_jobs: int = 8
    side: int = Field(description="of an image, in pixels: twice the model's own")
    enlarged_side: int = Field(description="after `upscale`: four times the model's own")


class _Request(BaseModel):
    """Scenes and settings are built later, off the event loop, once it is known that they name no file."""

    model_config = ConfigDict(extra="forbid")


class SettingsRequest(_Request):
    settings: SkipValidation[Settings | None] = None
    against: SkipValidation[Settings | None] = Field(
        default=None, description="changes to `settings` for a second column, on the same seeds"
    )


class JobRequest(SettingsRequest):
    scene: SkipValidation[Scene] = Field(description="pictures are uploads or PNG data URIs, never paths or URLs")
    count: int = Field(default=1, description="seeds, from the settings' own upwards")


class StoredRequest(BaseModel):
    """A job's request as the studio writes it, which can be posted as it is."""

    scene: dict[str, JsonValue]
    settings: dict[str, JsonValue]
    against: dict[str, JsonValue] | None = None
    count: int = 1


class EditRequest(_Request):
    action: Literal["keep", "redraw", "erase", "move"] = Field(description="keep only makes the image a source")
    region: int | None = Field(default=None, description="counted from 0")
    box: Box | None = Field(default=None, description="in fractions: where to move the region, or else what to erase")


class PlanRequest(_Request):
    text: str = Field(
        max_length=MOST_CHARACTERS, description="a prompt to lay out or, with `scene`, the change to make"
    )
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
    action: Literal["draw", "keep", "erase"] = "draw"
    verdict: Literal["found", "missing", "unchecked"] | None = None
    iou: float | None = None


class Extra(BaseModel):
    label: str
    box: Box


class HistoryImage(BaseModel):
    url: str | None = Field(description="None if the safety checker flagged it")
    label: str
    seed: int
    size: tuple[int, int]
    passed: bool | None
    regions: list[Verdict]
    extras: list[Extra] = Field(default=[], description="objects that the detector saw and no region asked for")


class HistoryEntry(BaseModel):
    """A finished job, as the history keeps it."""

    version: Literal[1, 2, 3] = Field(default=3, description="its settings rest on the defaults of that version")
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
    scene: dict[str, JsonValue]
    repairs: list[str]
    changes: list[str] = Field(description="what was done to a scene, in words")
    origins: list[int | None] = Field(description="for each region of a changed scene, its index before the change")


class PlannerState(BaseModel):
    model: str | None = Field(description="None for a server's")
    download_bytes: int = Field(description="what must be fetched before it can answer")
    fetched_bytes: int = 0


class Opened(BaseModel):
    """A scene with any settings that it was made with, or else a photo to paint into."""

    scene: dict[str, JsonValue] | None = None
    settings: dict[str, JsonValue] | None = None
    photo: str | None = Field(default=None, description="upload:SHA256, for any picture of a scene")
    warning: str | None = None


class Command(BaseModel):
    command: str = Field(description="for a POSIX shell")
    needs_scene_file: bool = Field(description="flags cannot say it all, so the command reads a scene file")


class About(BaseModel):
    model: str
    vocabulary: list[str] | None
    example: dict[str, JsonValue]
    defaults: dict[str, JsonValue]
    presets: dict[str, dict[str, JsonValue]]
    methods: list[str] = Field(description="those that this model can run")
    settings_schema: dict[str, JsonValue] = Field(description="of the settings that this model has")
    limits: Limits
