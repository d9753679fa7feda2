"""The parts of one checkpoint, from a folder in diffusers' format or from a single file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import CLIPTokenizer

from reground.backbones.unet.single_file import SingleFile, edm_refusal
from reground.errors import InputError, ModelError
from reground.spec.source import ModelSource
from reground.weights.checkpoint import Checkpoint
from reground.weights.hub import commit_of, find_file, find_folder, names_a_file
from reground.weights.tensors import load_lean, read_config, reading

MAIN_PARTS = ("unet", "vae", "text_encoder", "text_encoder_2")  # what a single file holds
SIDE_PARTS = ("tokenizer", "tokenizer_2", "scheduler", "image_encoder", "image_project", "processor")
SCHEDULE = "scheduler/scheduler_config.json"


def find_checkpoint(source: ModelSource, more_parts: Collection[str]) -> tuple[Path, SingleFile | None]:
    """The model's folder. For a single file, that is the folder of its configs, and the file comes with it."""
    parts = (*SIDE_PARTS, *more_parts)
    if not names_a_file(source.model):
        if source.config:
            raise InputError(f"A config is for a single file, and {source.model} has its own. Leave it out.", "config")
        # The scheduler comes first, so that an EDM model is refused before its weights are downloaded.
        scheduler = read_config(find_folder(source.model, source.revision, (), configs_of=["scheduler"]) / SCHEDULE)
        if scheduler.get("_class_name", "").startswith("EDM"):
            raise edm_refusal(f"{source.model} has an {scheduler['_class_name']}, like Playground 2.5 and CosXL")
        return find_folder(source.model, source.revision, (*MAIN_PARTS, *parts)), None
    file = SingleFile(find_file(source.model, source.revision))
    file.check_schedule()
    return find_folder(source.config or file.default_config(), None, parts, configs_of=MAIN_PARTS), file


@dataclass(frozen=True)
class UNetCheckpoint(Checkpoint):
    file: SingleFile | None = None  # its tensors stand in for the folder's main parts

    @property
    def commit(self) -> str | None:
        return commit_of(self.file.path if self.file else self.folder)

    def has(self, part: str) -> bool:
        return bool((self.config("model_index.json").get(part) or [None])[0])

    def schedule(self) -> dict[str, Any]:
        return self.config(SCHEDULE) | (self.file.schedule() if self.file else {})

    def load(self, kind: Any, part: str, **config: Any) -> Any:
        if self.file and part in MAIN_PARTS:
            return self.file.load(kind, self.folder / part, self.device, self.dtype)
        if part == "unet":
            return load_lean(kind, self.folder / part, self.device, self.dtype, **config)
        return super().load(kind, part)

    def tokenizer(self, part: str) -> CLIPTokenizer:
        with reading(self.folder / part):
            tokenizer = CLIPTokenizer.from_pretrained(str(self.folder / part), split_special_tokens=True)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ModelError(f"{self.folder / part} has no vocabulary. Get the checkpoint again.")
        return tokenizer

    def image_processor(self, part: str) -> Any:
        from transformers import CLIPImageProcessorPil  # slow to import

        with reading(self.folder / part):
            return CLIPImageProcessorPil.from_pretrained(str(self.folder / part))
