"""The errors that ReGround raises on purpose. Each message names the thing, the value and the way out."""

from collections.abc import Iterator
from contextlib import contextmanager


class ReGroundError(Exception):
    """`field` is the input to change, such as "regions.1.box" or "steps". Each interface names it in its own way."""

    def __init__(self, message: str, field: str | None = None) -> None:
        # Half an emoji, quoted from the input, could be neither printed nor sent.
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.field = field


class InputError(ReGroundError, ValueError):
    """A scene, setting or file cannot be used as given."""


class ModelError(ReGroundError):
    """A model cannot be fetched or loaded."""


class SamplingError(ReGroundError):
    """Sampling went wrong, and there is no image to show."""


class PlanningError(ReGroundError):
    """The language model failed."""


class NoLayoutError(PlanningError):
    """The language model answered, but never with a usable layout."""

    def __init__(self, message: str, replies: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.replies = replies


class FlaggedError(ReGroundError):
    """The model's safety checker flagged the image."""


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` with where the input came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error), error.field) from None
