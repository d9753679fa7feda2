"""Prompts and phrases as the CLIP text encoders see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import CLIPTokenizer

from reground.errors import InputError


class Encoded(NamedTuple):
    states: Tensor  # (texts, length, channels)
    summaries: Tensor | None = None  # (texts, channels), for SDXL


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: CLIPTokenizer
    encoder: Any
    clip_skip: int = 1  # prompts are read from this layer, counted from the last

    @property
    def length(self) -> int:
        """The tokens of a prompt, with its start token, end token and padding."""
        return self.encoder.config.max_position_embeddings

    @property
    def modules(self) -> dict[str, Any]:
        return {"text_encoder": self.encoder}

    def check(self, text: str, name: str, field: str | None = None) -> None:
        """Refuse text that the encoder would cut off. `name` begins the message."""
        count, limit = len(self.spans(text)) - 2, self.length - 2
        if count > limit:
            raise InputError(f"{name} has {count} tokens, and this model reads at most {limit}. Shorten it.", field)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token covers. The start and end tokens cover none."""
        return self.tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]

    def text_end(self, text: str) -> int:
        """`Maps.text_end`. Where the end token differs from the padding it draws most attention, so it is left out."""
        return -1 if self.tokenizer.pad_token == self.tokenizer.eos_token else len(self.spans(text)) - 1

    def prompts(self, texts: Sequence[str]) -> Tensor:
        return self.encode(texts).states

    def encode(self, prompts: Sequence[str], negatives: Sequence[str] = ()) -> Encoded:
        """The state of every token. Padding is attended to, as in training."""
        return Encoded(self.read([*prompts, *negatives], "max_length", self.clip_skip, normed=True)[0])

    def phrases(self, texts: Sequence[str]) -> Tensor:
        """The state of each text's end token, (texts, channels), from the last layer whatever `clip_skip` is."""
        if not texts:
            return torch.empty(0, self.encoder.config.hidden_size, device=self.encoder.device)
        return self.read(texts, "longest", 1, normed=True)[1]

    def read(self, texts: Sequence[str], padding: str, layer: int, *, normed: bool) -> tuple[Tensor, Tensor]:
        """The states of a layer, counted from the last, and each text's summary. Repeated texts are read once."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        # Padded here: the tokenizer would keep its padding as state, which other threads would see.
        tokens = self.tokenizer(list(rows))["input_ids"]
        length = self.length if padding == "max_length" else max(map(len, tokens))
        padded = [row + [self.tokenizer.pad_token_id] * (length - len(row)) for row in tokens]
        ids = torch.tensor(padded, device=self.encoder.device)
        final = normed and layer == 1
        output = self.encoder(ids, output_hidden_states=not final)
        states = output.last_hidden_state if final else output.hidden_states[-layer]
        states = self.encoder.final_layer_norm(states) if normed and not final else states
        # Not `pooler_output`: under old configs it takes the highest id, which may be an added token.
        ends = (ids == self.tokenizer.eos_token_id).int().argmax(1)
        summaries = output.last_hidden_state[torch.arange(len(ids), device=ids.device), ends]
        if hasattr(self.encoder, "text_projection"):
            summaries = self.encoder.text_projection(summaries)
        order = torch.tensor([rows[text] for text in texts], device=ids.device)
        return states[order], summaries[order]


@dataclass(frozen=True, kw_only=True)
class TwinTextEncoder(TextEncoder):
    """SDXL's two encoders, side by side."""

    second: TextEncoder
    zeros_for_no_negative: bool
    clip_skip: int = 2

    @property
    def modules(self) -> dict[str, Any]:
        return {"text_encoder": self.encoder, "text_encoder_2": self.second.encoder}

    def text_end(self, text: str) -> int:
        return self.second.text_end(text)

    def encode(self, prompts: Sequence[str], negatives: Sequence[str] = ()) -> Encoded:
        (first, _), (second, summaries) = (
            clip.read([*prompts, *negatives], "max_length", self.clip_skip, normed=False)
            for clip in (self, self.second)
        )
        heard = first.new_tensor(
            [1] * len(prompts) + [bool(text) or not self.zeros_for_no_negative for text in negatives]
        )
        return Encoded(torch.cat([first, second], -1) * heard[:, None, None], summaries * heard[:, None])

    def phrases(self, texts: Sequence[str]) -> Tensor:
        return torch.cat([super().phrases(texts), self.second.phrases(texts)], -1)
