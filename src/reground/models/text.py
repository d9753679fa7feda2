"""Prompts and phrases as the CLIP text encoder sees them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from reground.errors import InputError
from reground.values import quoted


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: CLIPTokenizer
    encoder: CLIPTextModel
    vocabulary: tuple[str, ...] | None = None  # None: any text

    @property
    def length(self) -> int:
        """The tokens of a prompt, with its start token, end token and padding."""
        return self.encoder.config.max_position_embeddings

    def check(self, text: str, name: str) -> None:
        """Refuse text that the encoder would cut off or has never seen. `name` begins the message."""
        if self.vocabulary is not None:
            for word in re.findall(r"\w+|\S", text.lower()):
                if word not in self.vocabulary:
                    raise InputError(
                        f"{name} has the word {quoted(word)}, which this model does not know. "
                        f"Its vocabulary is: {' '.join(self.vocabulary)}"
                    )
        count, limit = len(self.spans(text)) - 2, self.length - 2
        if count > limit:
            raise InputError(f"{name} has {count} tokens, and this model reads at most {limit}. Shorten it.")

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token covers. The start and end tokens cover none."""
        return self.tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]

    def prompts(self, texts: Sequence[str]) -> Tensor:
        """The state of every token, (texts, length, channels). Padding is attended to, as in training."""
        return self._encode(texts, "max_length")[1]

    def phrases(self, texts: Sequence[str]) -> Tensor:
        """The state of each text's end token, (texts, channels)."""
        if not texts:
            return torch.empty(0, self.encoder.config.hidden_size, device=self.encoder.device)
        ids, states = self._encode(texts, "longest")
        # Not `pooler_output`: under old configs it takes the highest id, which may be an added token.
        ends = (ids == self.tokenizer.eos_token_id).int().argmax(1)
        return states[torch.arange(len(texts), device=ids.device), ends]

    def _encode(self, texts: Sequence[str], padding: str) -> tuple[Tensor, Tensor]:
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        length = self.length if padding == "max_length" else None
        ids = self.tokenizer(list(rows), padding=padding, max_length=length)["input_ids"]
        ids = torch.tensor(ids, device=self.encoder.device)
        order = torch.tensor([rows[text] for text in texts], device=ids.device)
        return ids[order], self.encoder(ids).last_hidden_state[order]
