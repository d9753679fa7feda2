"""Asking for a layout, and asking again with the fault named."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from reground.errors import InputError, NoLayoutError
from reground.planning.chat import DEFAULT_LLM, TIMEOUT_SECONDS, Chat
from reground.planning.editing import apply_edit, prompt_in_step
from reground.planning.english import split_negations
from reground.planning.instructions import Message, caption_messages, edit_messages, plan_messages, schema
from reground.planning.replies import Draft, Fault, as_phrase, read_reply
from reground.planning.settling import counted, placed
from reground.spec.phrases import is_a
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

MOST_ASKS = 3
MOST_CHARACTERS = 2000


@dataclass(frozen=True)
class Plan:
    scene: Scene
    repairs: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()  # as the model wrote them; the last was used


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

    def plan(self, prompt: str) -> Plan:
        """A scene for `prompt`. What it says that the picture is without goes to the negative prompt."""
        wanted, unwanted = split_negations(check_request(prompt))
        scene = Scene(prompt=wanted, negative_prompt=", ".join(unwanted))
        if not wanted:
            return Plan(scene)

        def build(draft: Draft) -> tuple[Scene, list[str]]:
            layout = placed(counted(draft, wanted), draft)
            regions = [Region(phrase=phrase, box=box) for phrase, box in zip(layout.phrases, layout.boxes, strict=True)]
            return scene.replace(regions=regions), layout.repairs

        return self._ask(plan_messages(wanted), schema(editing=False), build)

    def edit(self, scene: Scene, change: str) -> Plan:
        """`scene` after a change given in words. Regions that it does not mention stay exactly as they are."""
        change, unwanted = split_negations(check_request(change))
        if unwanted:
            regions = [region for region in scene.regions if not any(is_a(region.phrase, thing) for thing in unwanted)]
            negative = ", ".join(filter(None, [scene.negative_prompt, *unwanted]))
            scene = scene.replace(regions=regions, prompt=prompt_in_step(scene, regions), negative_prompt=negative)
        if change.lower().strip(".! ") in ("", "make it", "draw it", "but", "now", "please", "the same"):
            return Plan(scene)
        messages = edit_messages(
            scene.prompt, [as_phrase(region.phrase) for region in scene.regions], scene.boxes, change
        )
        return self._ask(messages, schema(editing=True), lambda draft: apply_edit(scene, change, draft))

    def embellish(self, caption: str) -> str:
        """The caption with more said of each object, and a background, in at most 40 words."""
        words = self.chat(caption_messages(caption), None).rpartition("</think>")[2].split()
        if not words:
            raise NoLayoutError(f"{self.chat.name} gave an empty caption for {quoted(caption)}. Use another model.")
        return " ".join(words[:40]).strip('"')

    def _ask(
        self, messages: list[Message], form: dict[str, Any], build: Callable[[Draft], tuple[Scene, list[str]]]
    ) -> Plan:
        replies, faults, request = [], list[str](), messages[-1]["content"]
        for _ in range(MOST_ASKS):
            replies.append(self.chat(messages, form))
            try:
                scene, repairs = build(read_reply(replies[-1]))
            except (Fault, InputError) as fault:
                faults.append(str(fault))
                correction = {"role": "user", "content": f"{fault} Answer again: {request}"}
                messages = [*messages, {"role": "assistant", "content": replies[-1][:MOST_CHARACTERS]}, correction]
            else:
                return Plan(scene, (*(f"Asked again: {fault}" for fault in faults), *repairs), tuple(replies))
        raise NoLayoutError(
            f"{self.chat.name} gave no usable layout in {MOST_ASKS} tries. The last reply was {quoted(replies[-1])}. "
            f"{faults[-1].split('. ')[0].rstrip('.')}. Reword the request, or use a stronger language model.",
            tuple(replies),
        )


def check_request(text: str) -> str:
    if not 0 < len(text.strip()) <= MOST_CHARACTERS:
        raise InputError(f"The request has {len(text.strip())} characters. Use 1 to {MOST_CHARACTERS}.")
    return text.strip()
