"""What the planner needs of a language model."""

from typing import Any, Protocol

from reground.planning.instructions import Message
from reground.planning.waiting import Check

DEFAULT_LLM = "Qwen/Qwen2.5-1.5B-Instruct"
TIMEOUT_SECONDS = 120.0


class Chat(Protocol):
    name: str

    def __call__(self, messages: list[Message], schema: dict[str, Any] | None, check: Check) -> str:
        """The reply, which should fit the JSON `schema` if there is one."""
