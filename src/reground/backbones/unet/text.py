"""Prompts and phrases as the CLIP text encoders see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import CLIPTokenizer

from reground.backbones.unet.tokens import Chunk, Chunker
from reground.errors import InputError
from reground.spec import prompts as syntax
from reground.spec.values import quoted

MOST_CHUNKS = 16


class Encoded(NamedTuple):
    states: Tensor  # (texts, the longest text's tokens, channels)
    summaries: Tensor | None = None  # (texts, channels), for SDXL
    lengths: Sequence[int] = ()  # each text's tokens, in whole chunks. Zeros follow them, which attention must not see


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: CLIPTokenizer
    encoder: Any
    clip_skip: int = 1  # prompts are read from this layer, counted from the last
    embeddings: Mapping[str, Sequence[int]] = field(default_factory=dict)  # as in `Chunker`

    @property
    def length(self) -> int:
        """The tokens of a chunk, with its start token, end token and padding."""
        return self.encoder.config.max_position_embeddings

    @property
    def modules(self) -> dict[str, Any]:
        return {"text_encoder": self.encoder}

    @cached_property
    def chunks(self) -> Chunker:
        return Chunker(self.tokenizer, self.length - 2, self.embeddings)

    def check(self, text: str, name: str, field: str | None = None) -> None:
        """Refuse text that cannot be read as it was meant. `name` begins the message."""
        syntax.parse(text, name, field)
        for word in syntax.named_embeddings(text):
            if not self.chunks.embedding_words.match(word):
                raise InputError(
                    f"{name} has the embedding {quoted(word)}, which is not loaded. Load its file, or take it out.",
                    "embedding",
                )
        if len(chunks := self.chunks(text)) > MOST_CHUNKS:
            raise InputError(
                f"{name} has {sum(map(len, chunks))} tokens in {len(chunks)} chunks, and this model reads at most "
                f"{MOST_CHUNKS} chunks of {self.chunks.size}. Shorten it.",
                field,
            )

    def words(self, text: str) -> str:
        """The text without its syntax and its embeddings."""
        return self.chunks.embedding_words.sub("", syntax.plain(text))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each position covers, up to the last end token. Special tokens cover none."""
        spans: list[tuple[int, int]] = []
        for chunk in self.chunks(text):
            spans += [(0, 0)] * (-len(spans) % self.length + 1) + [token.span for token in chunk] + [(0, 0)]
        return spans

    def softmax_positions(self, text: str) -> list[int]:
        """The token positions in Attend-and-Excite's softmax. Start tokens draw most attention, and are left out.

        So does an end token that differs from the padding token. With such a tokenizer, only the words are kept.
        """
        alike = self.tokenizer.pad_token == self.tokenizer.eos_token
        return [
            number * self.length + 1 + position
            for number, chunk in enumerate(self.chunks(text))
            for position in range(self.chunks.size if alike else len(chunk))
        ]

    def prompts(self, texts: Sequence[str]) -> Tensor:
        return self.encode(texts).states

    def encode(self, prompts: Sequence[str], negatives: Sequence[str] = ()) -> Encoded:
        """The state of every token. A chunk's own padding is attended to, as in training."""
        states, _, lengths = self.weighted([*prompts, *negatives], self.clip_skip, normed=True)
        return Encoded(states, None, lengths)

    def weighted(self, texts: Sequence[str], layer: int, *, normed: bool) -> tuple[Tensor, Tensor, list[int]]:
        """As in ComfyUI, a weight moves a state along the line from the empty prompt's state at that position."""
        by_text = [self.chunks(text) for text in texts]
        chunks, counts = [chunk for text in by_text for chunk in text], [*map(len, by_text)]
        states, summaries = self._read(chunks, self.length, layer, normed)
        if any(token.weight != 1 for chunk in chunks for token in chunk):
            weights = [
                [1, *(token.weight for token in chunk)] + [1] * (self.length - 1 - len(chunk)) for chunk in chunks
            ]
            empty = self._read([[]], self.length, layer, normed)[0].float()
            states = empty.lerp(states.float(), empty.new_tensor(weights)[..., None]).to(states.dtype)
        joined = pad_sequence([text.flatten(0, 1) for text in states.split(counts)], batch_first=True)
        return joined, summaries[[0, *accumulate(counts[:-1])]], [count * self.length for count in counts]

    def phrases(self, texts: Sequence[str]) -> Tensor:
        """The state of each text's end token, (texts, channels), from the last layer whatever `clip_skip` is.

        A weight moves it along the line from the state that it has without those words. Chunks are averaged.
        """
        if not texts:
            return torch.empty(0, self.encoder.config.hidden_size, device=self.encoder.device)
        terms: list[tuple[int, float, Chunk]] = []
        for row, chunks in enumerate(map(self.chunks, texts)):
            for chunk in chunks:
                weights = sorted({token.weight for token in chunk} - {1})
                terms.append((row, (1 + sum(weights) - len(weights)) / len(chunks), chunk))
                for weight in weights:
                    terms.append((row, (1 - weight) / len(chunks), [t for t in chunk if t.weight != weight]))
        rows, shares, variants = zip(*terms, strict=True)
        summaries = self._read(variants, max(map(len, variants)) + 2, 1, normed=True)[1]
        mixture = [[share * (at == row) for at, share in zip(rows, shares, strict=True)] for row in range(len(texts))]
        return summaries.new_tensor(mixture) @ summaries

    def _read(self, chunks: Sequence[Chunk], length: int, layer: int, normed: bool) -> tuple[Tensor, Tensor]:
        """The states of a layer, counted from the last, and each chunk's summary. Repeated chunks are read once."""
        start, end, padding = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, self.tokenizer.pad_token_id
        padded = [
            (start, *(token.id for token in chunk), end, *[padding] * (length - 2 - len(chunk))) for chunk in chunks
        ]
        rows = {ids: row for row, ids in enumerate(dict.fromkeys(padded))}
        ids = torch.tensor(list(rows), device=self.encoder.device)
        final = normed and layer == 1
        output = self.encoder(ids, output_hidden_states=not final)
        states = output.last_hidden_state if final else output.hidden_states[-layer]
        states = self.encoder.final_layer_norm(states) if normed and not final else states
        # Not `pooler_output`: under old configs it takes the highest id, which may be an embedding's.
        summaries = output.last_hidden_state[torch.arange(len(ids), device=ids.device), (ids == end).int().argmax(1)]
        if hasattr(self.encoder, "text_projection"):
            summaries = self.encoder.text_projection(summaries)
        order = torch.tensor([rows[chunk] for chunk in padded], device=ids.device)
        return states[order], summaries[order]


@dataclass(frozen=True, kw_only=True)
class TwinTextEncoder(TextEncoder):
    """SDXL's two encoders, side by side. A prompt's summary is that of its first chunk."""

    second: TextEncoder
    zeros_for_no_negative: bool
    clip_skip: int = 2

    @property
    def modules(self) -> dict[str, Any]:
        return {"text_encoder": self.encoder, "text_encoder_2": self.second.encoder}

    def softmax_positions(self, text: str) -> list[int]:
        return self.second.softmax_positions(text)

    def encode(self, prompts: Sequence[str], negatives: Sequence[str] = ()) -> Encoded:
        (first, _, _), (second, summaries, lengths) = (
            clip.weighted([*prompts, *negatives], self.clip_skip, normed=False) for clip in (self, self.second)
        )
        kept = first.new_tensor(
            [1] * len(prompts) + [bool(text) or not self.zeros_for_no_negative for text in negatives]
        )
        return Encoded(torch.cat([first, second], -1) * kept[:, None, None], summaries * kept[:, None], lengths)

    def phrases(self, texts: Sequence[str]) -> Tensor:
        return torch.cat([super().phrases(texts), self.second.phrases(texts)], -1)
