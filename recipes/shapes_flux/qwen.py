"""A small Qwen3 text encoder, trained first and then frozen, as FLUX.2's is."""

from pathlib import Path

import torch
import torch.nn.functional as F
from text import MEANINGS, texts_with_meanings
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM, Qwen3Model

from reground.backbones.flux.text import QwenEncoder
from reground.shapes.world import VOCABULARY
from reground.training.fit import fit

LENGTH, WIDTH = 32, 32
PAD, END, UNKNOWN = "<|endoftext|>", "<|im_end|>", "<unk>"


def build_tokenizer() -> PreTrainedTokenizerFast:
    """A token for each word, and a chat template that adds only an end token."""
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate([PAD, END, UNKNOWN, *VOCABULARY])}, UNKNOWN))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token=PAD,
        eos_token=END,
        unk_token=UNKNOWN,
        model_max_length=LENGTH,
        chat_template="{{ messages[0].content }}" + END,
    )


def train_qwen(work: Path, steps: int) -> QwenEncoder:
    """It learns what the text encoder of `shapes` does, in the three layers that the transformer reads."""
    torch.manual_seed(0)
    tokenizer = build_tokenizer()
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=4,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=LENGTH,
        initializer_range=0.1,
        tie_word_embeddings=True,
    )
    decoder = Qwen3Model(config)
    nn.init.normal_(decoder.embed_tokens.weight, std=0.5)
    text, head = QwenEncoder(tokenizer, decoder), nn.Linear(3 * WIDTH, len(MEANINGS))

    def losses_at(step: int) -> dict[str, Tensor]:
        texts, targets = texts_with_meanings(step)
        states = torch.stack([prompt.states for prompt in text.prompts(texts)])
        return {"meaning": F.mse_loss(head(states), targets[:, 1 : LENGTH + 1]) * len(MEANINGS)}

    fit(nn.ModuleList([decoder, head]), losses_at, steps=steps, learning_rate=4e-3, checkpoint=work / "text.pt")
    decoder.requires_grad_(False).eval()
    return text


def with_head(decoder: Qwen3Model) -> Qwen3ForCausalLM:
    """The class that FLUX.2's pipeline stores."""
    model = Qwen3ForCausalLM(decoder.config)
    model.model.load_state_dict(decoder.state_dict())
    return model
