"""The base of every validated value, and the wording of its errors."""

import difflib
import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reground.errors import InputError


def quoted(value: object) -> str:
    """A value for a message: short, on one line, and with control characters escaped."""
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= 80 else text[:77] + "..."


def check_version(fields: Any, newest: int, name: str) -> Any:
    """Refuse a newer format before its unknown keys are complained of."""
    version = fields.get("version") if isinstance(fields, dict) else None
    if isinstance(version, int | float) and version > newest:
        raise InputError(f"{name} has version {version}, and this release reads up to {newest}. Upgrade reground.")
    return fields


def _field(error: Mapping[str, Any]) -> str | None:
    """pydantic's location, continued by the field that a nested value or a validator named."""
    inner = getattr(error.get("ctx", {}).get("error"), "field", None)
    return ".".join(str(part) for part in (*error["loc"], inner) if part is not None) or None


class Value(BaseModel):
    """Frozen, with no unknown keys. Building one from bad data raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as invalid:
            # A misspelt key also makes the right one missing, and is the better thing to report.
            error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            raise InputError(self._explain(error, fields), _field(error)) from None

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were set, as opposed to left at their defaults."""
        return {name: value for name, value in vars(self).items() if name in self.__pydantic_fields_set__}

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**self.given | changes)

    @classmethod
    def _explain(cls, error: Mapping[str, Any], fields: Mapping[str, Any]) -> str:
        place = error["loc"]
        if error["type"] == "string_unicode":
            return f"{quoted(error['input'])} has half of an emoji. Type it again, or take it out."
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        if error["type"] == "extra_forbidden":
            close = difflib.get_close_matches(place[0], cls.model_fields, n=1)
            hint = f"Did you mean {quoted(close[0])}? " if close else ""
            return f"Unknown key {quoted(place[0])}. {hint}The keys are: {', '.join(cls.model_fields)}."
        if place[0] not in fields:
            return f"The key {quoted(place[0])} is missing. Add it."
        return f"{place[0]} = {quoted(fields[place[0]])} is not valid. {error['msg']}."
