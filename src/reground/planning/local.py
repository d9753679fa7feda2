"""A language model in this process, held to the schema token by token."""

import inspect
import json
from typing import Any

import llguidance.hf
import torch
from llguidance import LLMatcher
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache, DynamicLayer

from reground.errors import ModelError
from reground.planning.instructions import Message
from reground.planning.waiting import Check
from reground.weights.devices import choose_device, choose_dtype, has_bfloat16
from reground.weights.tensors import load_pretrained, load_processor

MOST_TOKENS = 1200
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}  # as in the examples


def language_model_dtype(config: Any, device: torch.device) -> torch.dtype:
    """A model that was made for bfloat16 can overflow in float16."""
    if torch.bfloat16 in (config.dtype, config.get_text_config().dtype):
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    return choose_dtype(None, device)


class LocalChat:
    """Decoding is greedy, so a prompt always gets the same layout. One object serves one thread."""

    def __init__(self, name: str, device: str | None = None) -> None:
        self.name, where = name, choose_device(device)
        dtype = language_model_dtype(load_processor(AutoConfig, name), where)
        self._model = load_pretrained(AutoModelForCausalLM, name, where, dtype)
        self._tokenizer = load_processor(AutoTokenizer, name)
        if not self._tokenizer.chat_template:
            raise ModelError(f"{name} has no chat template. Use an instruction-tuned model.")
        # Models pad their vocabulary past the tokenizer's, and Gemma 3's tokenizer has a token that its model lacks.
        self._vocabulary = llguidance.hf.from_tokenizer(
            self._tokenizer,
            n_vocab=max(self._model.config.get_text_config().vocab_size, len(self._tokenizer)),
            eos_token=self._model.generation_config.eos_token_id,
        )
        # transformers has renamed this argument within the versions that we support.
        renamed = "cache" in inspect.signature(self._model.forward).parameters
        self._cache_keyword = "cache" if renamed else "past_key_values"
        self._cache, self._cached = DynamicCache(config=self._model.config), list[int]()

    @torch.no_grad()
    def __call__(self, messages: list[Message], schema: dict[str, Any] | None, check: Check) -> str:
        """A reply that reaches the token limit is returned unfinished, and the planner asks again."""
        grammar = (
            LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=_SPACING)
            if schema
            else LLMatcher.grammar_from_regex(r"[^\n]{1,400}")
        )
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_dict=False
        )
        reply: list[int] = []
        while len(reply) < MOST_TOKENS and not matcher.is_stopped():
            check()
            # What the schema dictates is appended without asking the model.
            if not (tokens := matcher.compute_ff_tokens()):
                allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8) > 0
                logits = self._logits(prompt + reply)
                tokens = [int(logits.masked_fill(~allowed[: len(logits)], -torch.inf).argmax())]
            matcher.consume_tokens(tokens)
            reply += tokens
        return self._tokenizer.decode(reply, skip_special_tokens=True)

    def _logits(self, tokens: list[int]) -> torch.Tensor:
        """The logits of the next token. A prefix shared with the last call comes from the cache."""
        pairs = zip(self._cached, tokens[:-1], strict=False)
        shared = next(
            (at for at, (old, new) in enumerate(pairs) if old != new), min(len(self._cached), len(tokens) - 1)
        )
        if not shared or shared < len(self._cached):
            # Sliding-window, convolutional and recurrent layers forget, so they cannot be rewound.
            if shared and all(type(layer) is DynamicLayer for layer in self._cache.layers):
                self._cache.crop(shared - len(self._cached))
            else:
                self._cache, shared = DynamicCache(config=self._model.config), 0
        self._cached = []  # a pass that fails leaves the cache half written
        unread = torch.tensor([tokens[shared:]], device=self._model.device)
        logits = self._model(unread, **{self._cache_keyword: self._cache}, use_cache=True, logits_to_keep=1).logits
        self._cached = tokens
        return logits[0, -1].float().cpu()
