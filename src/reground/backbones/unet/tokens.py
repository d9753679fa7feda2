"""A prompt as weighted tokens, in chunks that CLIP can read one at a time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from transformers import CLIPTokenizer

from reground.spec import prompts
from reground.weights.hub import FILE_SUFFIXES


class Token(NamedTuple):
    id: int
    span: tuple[int, int]  # in the prompt as it was written
    weight: float


Chunk = Sequence[Token]  # without the start token, the end token and padding


@dataclass(frozen=True)
class Chunker:
    tokenizer: CLIPTokenizer
    size: int
    # Token ids, by their word in lower case
    embeddings: Mapping[str, Sequence[int]] = field(default_factory=dict, hash=False)

    @cached_property
    def embedding_words(self) -> re.Pattern[str]:
        """ComfyUI's users may write one with its file's suffix."""
        words = "|".join(map(re.escape, sorted(self.embeddings, key=len, reverse=True))) or "(?!)"
        return re.compile(rf"(?<!\w)({words})(?:{'|'.join(map(re.escape, FILE_SUFFIXES))})?(?!\w)", re.IGNORECASE)

    @lru_cache(1024)  # checking, laying out and encoding a scene each ask, and phrases recur  # noqa: B019
    def __call__(self, text: str) -> Sequence[Chunk]:
        """At least one chunk. A word stays whole unless it is longer than a chunk."""
        chunks: list[list[Token]] = []
        for part in prompts.parse(text):
            room = 0
            for word in (word for run in part for word in self._words(run)):
                for piece in (word[start : start + self.size] for start in range(0, len(word), self.size)):
                    if len(piece) > room:
                        chunks.append([])
                        room = self.size
                    chunks[-1] += piece
                    room -= len(piece)
        return chunks or [[]]

    def _words(self, run: prompts.Run) -> Iterator[list[Token]]:
        start = 0
        for found in self.embedding_words.finditer(run.text):
            if ids := self.embeddings.get(found[1].lower()):
                yield from self._tokenized(run, start, found.start())
                yield [Token(id, run.span(*found.span()), run.weight) for id in ids]
                start = found.end()
        yield from self._tokenized(run, start, len(run.text))

    def _tokenized(self, run: prompts.Run, start: int, end: int) -> Iterator[list[Token]]:
        read = self.tokenizer(run.text[start:end], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        tokens = zip(read.word_ids(), read["input_ids"], read["offset_mapping"], strict=True)
        for _, word in groupby(tokens, lambda token: token[0]):
            yield [Token(id, run.span(start + first, start + last), run.weight) for _, id, (first, last) in word]
