"""Prompts and phrases as each family's text encoder sees them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reground.errors import InputError
from reground.spec.prompts import has_syntax, plain

CACHED_TEXTS = 64  # a klein prompt takes 8 MB


class Encoded(NamedTuple):
    states: Tensor  # (tokens, channels)
    pooled: Tensor | None = None  # (channels,), for FLUX.1


def as_read(text: str) -> str:
    """Nothing is weighted here, and prompts are often JSON, so brackets stay. Escapes are taken out."""
    return text if has_syntax(text) else plain(text)


class TextEncoder:
    """The transformer attends to a prompt's padding, so that is encoded too. States are kept on the CPU."""

    limit = 512  # tokens

    def __init__(self, tokenizer: Any, encoder: Any) -> None:
        self.tokenizer, self.encoder = tokenizer, encoder
        self._before = self._after = ""
        # Each text is encoded alone, so that its states do not depend on what came with it.
        self.prompt = lru_cache(CACHED_TEXTS)(lambda text: self.prompts([text])[0])
        self._unpadded = lru_cache(CACHED_TEXTS)(self._encode_unpadded)

    @property
    def modules(self) -> list[nn.Module]:
        return [self.encoder]

    def check(self, text: str, name: str, field: str | None = None) -> None:
        """Refuse text that the encoder would cut off. `name` begins the message."""
        frame = len(self._tokens(""))
        count, limit = len(self._tokens(text)) - frame, self.limit - frame
        if count > limit:
            raise InputError(f"{name} has {count} tokens, and this model reads at most {limit}. Shorten it.", field)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token covers. Those of the chat template cover none."""
        offsets = self.tokenizer(self._before + text + self._after, return_offsets_mapping=True, verbose=False)
        spans = (
            (max(0, start - len(self._before)), min(len(text), end - len(self._before)))
            for start, end in offsets["offset_mapping"]
        )
        return [(start, end) if start < end else (0, 0) for start, end in spans]

    def phrase(self, text: str, padded: bool) -> Tensor:
        return self.prompt(text).states if padded else self._unpadded(text)

    def prompts(self, texts: Sequence[str]) -> list[Encoded]:
        tokens = [self._tokens(text) for text in texts]
        return [Encoded(states) for states in self._read(tokens, self._padded_length(max(map(len, tokens))))]

    def _encode_unpadded(self, text: str) -> Tensor:
        raise NotImplementedError

    def _forward(self, ids: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError

    def _padded_length(self, tokens: int) -> int:
        return self.limit

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer(self._before + text + self._after, verbose=False)["input_ids"]

    def _read(self, tokens: Sequence[list[int]], length: int) -> Tensor:
        # Padded here: the tokenizer would keep its padding as state, which other threads would see.
        ids = torch.tensor([row + [self.tokenizer.pad_token_id] * (length - len(row)) for row in tokens])
        real = torch.arange(length) < torch.tensor([[len(row)] for row in tokens])
        return self._forward(ids.to(self.encoder.device), real.to(self.encoder.device)).cpu()


class QwenEncoder(TextEncoder):
    """FLUX.2 klein's: three layers of Qwen3, side by side."""

    def __init__(self, tokenizer: Any, decoder: Any) -> None:
        super().__init__(tokenizer, decoder)
        self.limit = min(self.limit, tokenizer.model_max_length)
        turn = [{"role": "user", "content": "\0"}]
        framed = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, **self._chat_options())
        self._before, self._after = framed.split("\0")
        self._layers = self._read_layers(len(decoder.layers))
        # Later layers are never read. One stays, because the last layer's states are returned normalised.
        del decoder.layers[self._layers[-1] + 1 :]

    def _chat_options(self) -> dict[str, Any]:
        return {"enable_thinking": False}

    def _read_layers(self, depth: int) -> Sequence[int]:
        """9, 18 and 27, or closer together in an encoder that has fewer."""
        return [min(9, (depth - 1) // 3) * third for third in (1, 2, 3)]

    def _positions(self, real: Tensor) -> Tensor | None:
        return None

    def _encode_unpadded(self, text: str) -> Tensor:
        tokens = self._tokens(text)
        return self._read([tokens], len(tokens))[0]

    def _forward(self, ids: Tensor, real: Tensor) -> Tensor:
        states = self.encoder(
            input_ids=ids,
            attention_mask=real.long(),
            position_ids=self._positions(real),
            output_hidden_states=True,
            use_cache=False,
        ).hidden_states
        return torch.cat([states[layer] for layer in self._layers], -1)


class QwenVLEncoder(QwenEncoder):
    """FLUX.3's: eight layers of Qwen3-VL's language model."""

    limit = 8192

    def _chat_options(self) -> dict[str, Any]:
        return {}

    def _read_layers(self, depth: int) -> Sequence[int]:
        return range(4, 33, 4)

    def _padded_length(self, tokens: int) -> int:
        return min(self.limit, -(-tokens // 80) * 80)

    def _positions(self, real: Tensor) -> Tensor:
        return torch.arange(real.shape[1], device=real.device).where(real, 1)


class T5Encoder(TextEncoder):
    """FLUX.1's: T5, and CLIP's pooled output for the prompt's first 77 tokens."""

    def __init__(self, tokenizer: Any, encoder: Any, clip_tokenizer: Any, clip: Any) -> None:
        super().__init__(tokenizer, encoder)
        self.clip_tokenizer, self.clip = clip_tokenizer, clip

    @property
    def modules(self) -> list[nn.Module]:
        return [self.encoder, self.clip]

    def prompts(self, texts: Sequence[str]) -> list[Encoded]:
        ids = self.clip_tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt").input_ids
        pooled = self.clip(ids.to(self.clip.device)).pooler_output.cpu()
        return [Encoded(text.states, row) for text, row in zip(super().prompts(texts), pooled, strict=True)]

    def _encode_unpadded(self, text: str) -> Tensor:
        # T5 gets no mask, so its words are read with the padding that is then cut off.
        return self.prompt(text).states[: len(self._tokens(text))].clone()

    def _forward(self, ids: Tensor, real: Tensor) -> Tensor:
        return self.encoder(ids).last_hidden_state
