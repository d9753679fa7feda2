"""How to draw: the one model behind the library's keywords and the command's flags."""

import math
import secrets
import shlex
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SkipValidation,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from reground.errors import InputError
from reground.spec.scene import Seed, Text
from reground.spec.values import Value, quoted

Wiring = Literal["parallel", "sequential"]
SamplerName = Literal[
    "ddim", "pndm", "dpmpp_2m", "dpmpp_2m_sde", "euler", "euler_ancestral", "lms", "lcm", "uni_pc", "deis"
]
ScheduleName = Literal["normal", "karras", "exponential", "sgm_uniform", "trailing", "checkpoint"]
PresetName = Literal["fast", "reground", "gligen", "refocus", "boxdiff"]
# NAME[:KEY=VALUE,...], a `methods.Method` or its class, or a loss function
MethodSetting = Annotated[str | Value | Callable[..., object], SkipValidation, WithJsonSchema({"type": "string"})]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(gt=0, le=4096)]

MOST_CLASSES = 2000
Classes = Annotated[
    Sequence[Text], Field(max_length=MOST_CLASSES), AfterValidator(lambda names: tuple(dict.fromkeys(names)))
]

GROUNDING_SETTINGS: tuple[str, ...] = ("wiring", "gamma", "gamma_decay")
WIRING_TITLES = {"parallel": "ReGround (parallel)", "sequential": "GLIGEN (sequential)"}
METHOD_NAMES = (  # the built-in ones, for help that needs no PyTorch
    "bind",
    "regional",
    "refocus",
    "boxdiff",
    "attend-and-excite",
    "layout-guidance",
    "a-star",
    "dense-diffusion",
    "multidiffusion",
)
CUSTOM_METHOD = "python"  # how a stored image names a method that was a Python object

# The papers' sampler, steps and guidance scale are their checkpoint's defaults, so presets leave those to the model.
PRESETS: dict[PresetName, dict[str, Any]] = {
    "fast": {"sampler": "dpmpp_2m", "steps": 20, "cfg_share": 0.5, "reuse": 2},
    "reground": {"wiring": "parallel", "gamma": 1.0, "methods": ()},
    "gligen": {"wiring": "sequential", "gamma": 0.3, "methods": ()},
    "refocus": {"wiring": "sequential", "gamma": 0.3, "methods": ("refocus",)},
    "boxdiff": {"wiring": "sequential", "gamma": 0.3, "methods": ("boxdiff:refine=false",)},
}

_OF_ANY_MODEL = ("seed", "strength", "crop", "upscale", "verify", "attempts", "classes", "allow_extras")


class Settings(Value):
    """A field that is not given, or is None, comes from the preset, then the model, then the default here."""

    preset: PresetName | None = Field(default=None, description="a named set of the settings below")
    wiring: Wiring = Field(default="parallel", description="parallel is ReGround and sequential is GLIGEN")
    gamma: Share = Field(default=1.0, description="share of the steps, from the start, with the grounding layers on")
    gamma_decay: Share = Field(default=0.0, description="share of the steps, after those, over which they fade out")
    methods: Sequence[MethodSetting] = Field(
        default=(), description=f"NAME[:KEY=VALUE,...], repeatable: {', '.join(METHOD_NAMES)}"
    )
    sampler: SamplerName | None = Field(default=None, description="the checkpoint's own unless given")
    schedule: ScheduleName | None = Field(
        default=None, description="the spacing of the noise levels; the checkpoint's own unless given"
    )
    steps: int = Field(default=50, ge=1, le=500, description="denoising steps")
    cfg: float = Field(default=7.5, ge=0, le=100, description="classifier-free guidance scale; 0 or 1 for none")
    embedded_guidance: float = Field(
        default=3.5, ge=0, le=100, description="the scale that a guidance-distilled transformer takes as an input"
    )
    cfg_share: Share = Field(default=1.0, description="share of the steps, from the start, with that guidance")
    reuse: int = Field(
        default=1, ge=1, le=10, description="run the whole U-Net every this many steps, and its last layer between"
    )
    control_scale: float = Field(default=1.0, ge=0, le=10, description="strength of the ControlNet")
    clip_skip: int | None = Field(
        default=None, ge=1, le=12, description="read prompts from this text layer, counted from the last, which is 1"
    )
    pad_phrases: bool = Field(
        default=False, description="on a transformer, pad each phrase to a prompt's length, as EliGen does; slower"
    )
    tiled_vae: bool = Field(default=False, description="encode and decode in tiles, to save memory on large images")
    width: Side | None = Field(default=None, description="in pixels; the model's own size unless given")
    height: Side | None = Field(default=None, description="in pixels; the model's own size unless given")
    strength: float | None = Field(
        default=None, gt=0, le=1, description="how much of a source image is redrawn; all unless given"
    )
    crop: bool = Field(default=True, description="draw small regions of a large source image in a crop around them")
    upscale: float | None = Field(default=None, gt=1, le=4, description="enlarge by this factor in a second pass")
    verify: bool = Field(default=False, description="have a detector check each region")
    attempts: int = Field(
        default=1, ge=1, le=100, description="verify, and redo the failed regions up to this many times in all"
    )
    classes: Classes = Field(
        default=(), description="verify, and fail an image with an object of these classes that no region asked for"
    )
    allow_extras: bool = Field(default=False, description="pass an image with more of a region's thing than asked")
    threshold: Share | None = Field(
        default=None, description="the least score of a detection; the detector's own unless given"
    )
    seed: Seed | None = Field(default=None, description="random, and reported, unless given")

    def over(self, base: "Settings") -> "Settings":
        """These settings, then their preset, and what both leave open from `base`."""
        return Settings(**base.given | (PRESETS[self.preset] if self.preset else {}) | self.given)

    def replace(self, **changes: Any) -> Self:
        """A new preset yields to the values given before, unless they would leave it no effect, as a result's do."""
        preset = PRESETS.get(changes["preset"], {}) if changes.get("preset", self.preset) != self.preset else {}
        return super().replace(**(preset if preset.keys() <= self.model_fields_set else {}) | changes)

    def revising(self, earlier: "Settings") -> "Settings":
        """These settings over those of an earlier result, without what the earlier ones had only implied."""
        implied: dict[str, Any] = {"verify": None} if self.classes else {}
        if self.given.get("verify") is False:
            implied["attempts"] = None
        if earlier.width and earlier.height and bool(self.width) != bool(self.height):
            unit = math.gcd(earlier.width, earlier.height, 16)
            implied["width"], implied["height"] = with_aspect(
                self.width, self.height, earlier.width / earlier.height, unit
            )
        return self.over(earlier.replace(**implied))

    def for_another_model(self) -> "Settings":
        """What holds whichever model draws. The sampler, steps, scale, size and methods suit only one."""
        return Settings(**{name: value for name, value in self.given.items() if name in _OF_ANY_MODEL})

    def for_an_edit(self) -> "Settings":
        """A result's settings, for changing its picture. The same seed would draw the same thing again."""
        once = dict.fromkeys(("seed", "strength", "upscale", "crop", "allow_extras"))
        return self.replace(**once, methods=self.methods or None)  # with none given, an erased region gets bind

    def given_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.given))

    @property
    def guided(self) -> bool:
        """Whether classifier-free guidance is used. The pages of few-step models write 0 for none."""
        return self.cfg not in (0, 1) and self.cfg_share > 0

    @property
    def verifies(self) -> bool:
        """`attempts` implies it, and so does `classes` unless it is turned off."""
        return self.given.get("verify", bool(self.classes)) or self.attempts > 1

    @property
    def first_step(self) -> int:
        """A strength below 1 skips the steps before this one."""
        return self.steps - max(1, round((self.strength or 1) * self.steps))

    def gates(self) -> list[float]:
        """The strength of the grounding layers at each step (GLIGEN's scheduled sampling)."""
        running = self.steps - self.first_step
        full, fading = max(int(self.gamma * running), int(self.gamma > 0)), int(self.gamma_decay * running)
        gates = (
            [0.0] * self.first_step
            + [1.0] * full
            + [left / fading for left in reversed(range(fading))]
            + [0.0] * self.steps
        )
        return gates[: self.steps]

    @model_validator(mode="before")
    @classmethod
    def _drop_none(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None or name not in cls.model_fields}

    @field_validator("methods", mode="before")
    @classmethod
    def _check_methods(cls, methods: Any) -> Any:
        methods = methods if isinstance(methods, list | tuple) else [methods]
        for method in methods:
            if isinstance(method, str):
                parse_method(method)
            elif not isinstance(method, Value) and not callable(method):
                raise InputError(f"{quoted(method)} is not a method. Give a name, a method or a loss function.")
        return tuple(method for method in methods if method != "none")

    @field_serializer("methods", when_used="json")
    def _write_methods(self, methods: Sequence[MethodSetting]) -> list[str]:
        return [method if isinstance(method, str) else _python_method(method) for method in methods]

    @model_validator(mode="after")
    def _check_decay(self) -> Self:
        if "gamma" in self.model_fields_set and self.gamma + self.gamma_decay > 1 + 1e-9:
            raise InputError(
                f"gamma = {self.gamma:g} and gamma_decay = {self.gamma_decay:g} exceed 1. Lower one.", "gamma_decay"
            )
        return self


def with_aspect(width: int | None, height: int | None, aspect: float, unit: int) -> tuple[int, int]:
    """The missing side, as a multiple of `unit`."""
    exact = width or (height or 0) * aspect
    return width or unit * round(exact / unit), height or unit * round(exact / aspect / unit)


def first_seed(*given: int | None) -> int:
    """The first of `given` that is not None, or else a random seed."""
    return next((seed for seed in given if seed is not None), secrets.randbelow(2**32))


def python_name(method: object) -> str:
    return getattr(method, "__name__", type(method).__name__)


def _python_method(method: object) -> str:
    return f"{CUSTOM_METHOD}:{format_method(python_name(method), method.given if isinstance(method, Value) else {})}"


def parse_method(text: str) -> tuple[str, dict[str, str]]:
    """Split "refocus:step_size=3,sar=0" into a name and parameters. A value with a comma is quoted."""
    name, _, rest = (part.strip() for part in text.partition(":"))
    if name == CUSTOM_METHOD:
        return name, {}
    lexer = shlex.shlex(rest, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = ",", True, ""
    try:
        return name, {key.strip(): value.strip() for key, value in (pair.split("=", 1) for pair in lexer)}
    except ValueError:
        raise InputError(f"Cannot read the method {quoted(text)}. Write NAME:KEY=VALUE,KEY=VALUE.") from None


def format_method(name: str, parameters: dict[str, Any]) -> str:
    pairs = ",".join(f"{key}={shlex.quote(str(value))}" for key, value in parameters.items() if value is not None)
    return f"{name}:{pairs}" if pairs else name
