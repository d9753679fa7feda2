"""Asking for a layout, and asking again with the fault named."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from reground.errors import InputError, NoLayoutError
from reground.planning.chat import DEFAULT_LLM, TIMEOUT_SECONDS, Chat
from reground.planning.editing import apply_edit
from reground.planning.instructions import (
    Message,
    caption_messages,
    edit_messages,
    edit_schema,
    plan_messages,
    plan_schema,
)
from reground.planning.layout import counted, placed
from reground.planning.operations import read_edit
from reground.planning.plan import Plan
from reground.planning.prompt_text import split_negations
from reground.planning.replies import Fault, read_reply, without_reasoning
from reground.planning.waiting import Check, carry_on
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

MOST_ASKS = 3
MOST_CHARACTERS = 2000


@dataclass(frozen=True)
class Planner:
    chat: Chat

    @classmethod
    def from_pretrained(cls, model: str = DEFAULT_LLM, *, device: str | None = None) -> Self:
        """A transformers model, by Hub id or folder, that runs on this machine."""
        from reground.planning.local import LocalChat

        return cls(LocalChat(model, device))

    @classmethod
    def from_server(cls, url: str, model: str, *, key: str | None = None, timeout: float = TIMEOUT_SECONDS) -> Self:
        """An OpenAI-compatible server. `timeout` bounds each question, in seconds."""
        if not 0 < timeout <= 3600:
            raise InputError(f"The time-out is {timeout}. Use more than 0 and at most 3600 seconds.")
        from reground.planning.server import ServerChat

        return cls(ServerChat(url, model, key, timeout))

    def plan(self, prompt: str, *, check: Check = carry_on) -> Plan:
        """A scene for `prompt`. What it says that the picture is without goes to the negative prompt.

        `check` is called while the model works, and may raise to cancel.
        """
        scene = unplanned(prompt)
        if not scene.prompt:
            return Plan(scene)

        def build(reply: str) -> Plan:
            draft = read_reply(reply)
            layout = placed(counted(draft, scene.prompt), draft.relations)
            regions = [Region(phrase=phrase, box=box) for phrase, box in zip(layout.phrases, layout.boxes, strict=True)]
            return Plan(scene.replace(regions=regions), tuple(layout.repairs))

        return self._ask(plan_messages(scene.prompt), plan_schema(), build, check)

    def edit(self, scene: Scene, change: str, *, check: Check = carry_on) -> Plan:
        """`scene` after a change given in words. Whatever the model's operations leave out stays exactly as it is."""
        messages, count = edit_messages(scene, check_request(change)), len(scene.regions)
        return self._ask(messages, edit_schema(count), lambda reply: apply_edit(scene, read_edit(reply, count)), check)

    def embellish(self, caption: str) -> str:
        """The caption with more said of each object, and a background, in at most 40 words."""
        words = without_reasoning(self.chat(caption_messages(caption), None, carry_on)).split()
        if not words:
            raise NoLayoutError(f"{self.chat.name} gave an empty caption for {quoted(caption)}. Use another model.")
        return " ".join(words[:40]).strip('"')

    def _ask(self, messages: list[Message], schema: dict[str, Any], build: Callable[[str], Plan], check: Check) -> Plan:
        replies, faults, request = [], list[str](), messages[-1]["content"]
        for _ in range(MOST_ASKS):
            check()
            replies.append(self.chat(messages, schema, check))
            try:
                plan = build(replies[-1])
            except (Fault, InputError) as fault:
                faults.append(str(fault))
                correction = {"role": "user", "content": f"{fault} Answer again: {request}"}
                messages = [*messages, {"role": "assistant", "content": replies[-1][:MOST_CHARACTERS]}, correction]
            else:
                repairs = (*(f"Asked again: {fault}" for fault in faults), *plan.repairs)
                return replace(plan, repairs=repairs, replies=tuple(replies))
        raise NoLayoutError(
            f"{self.chat.name} gave no usable layout in {MOST_ASKS} tries. The last reply was {quoted(replies[-1])}. "
            f"{faults[-1].split('. ')[0].rstrip('.')}. Reword the request, or use a stronger language model.",
            tuple(replies),
        )


def unplanned(prompt: str) -> Scene:
    """The scene that a plan of `prompt` adds its regions to."""
    wanted, unwanted = split_negations(check_request(prompt))
    return Scene(prompt=wanted, negative_prompt=", ".join(unwanted))


def check_request(text: str) -> str:
    if not 0 < len(text.strip()) <= MOST_CHARACTERS:
        raise InputError(f"The request has {len(text.strip())} characters. Use 1 to {MOST_CHARACTERS}.")
    return text.strip()
