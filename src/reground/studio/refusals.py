"""Turning bad input into an answer that names the field of the request to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from reground.errors import InputError, ReGroundError
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.spec.values import quoted
from reground.studio.schemas import Problem


class Refusal(Exception):
    def __init__(self, message: object, field: str | None = None, status: int = 422) -> None:
        super().__init__(message)
        # Both may quote the request, and half a surrogate pair cannot be sent as UTF-8.
        message, field = (str(text).encode(errors="backslashreplace").decode() for text in (message, field or ""))
        self.problem, self.status = Problem(message=message, field=field or None), status

    @classmethod
    def of(cls, error: ReGroundError, part: str | None) -> "Refusal":
        """`part` is the part of the request that was being read, such as "against"."""
        name = (error.field or "").partition(".")[0]
        if part in ("settings", "against") and name in Settings.model_fields:
            return cls(error, f"{part}.{error.field}")
        if name in ModelSource.model_fields:
            return cls(f"{error} The studio takes its {name} when it is started, so restart it for that.", part)
        return cls(error, error.field if name in Scene.model_fields and part not in ("file", "history") else part)

    def response(self) -> Response:
        headers = {"Retry-After": "5"} if self.status == 503 else None
        return JSONResponse(self.problem.model_dump(), self.status, headers)


@contextmanager
def refusing(part: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal.of(error, part) from None


def answer_refusal(_: Request, error: Exception) -> Response:
    """FastAPI's own refusals get our form too."""
    if isinstance(error, HTTPException):
        unreadable = "The JSON is not UTF-8, has a number that is too long, or is nested too deeply"
        error = Refusal(f"{unreadable if error.status_code == 400 else error.detail}.", status=error.status_code)
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        field = ".".join(part for part in first["loc"][1:] if isinstance(part, str))
        subject = f"{field} = {quoted(first['input'])}" if field else "The request"
        missing = field and first["type"] == "missing"
        error = Refusal(f"The request lacks {field}." if missing else f"{subject} is not valid. {first['msg']}.", field)
    assert isinstance(error, Refusal)
    return error.response()
