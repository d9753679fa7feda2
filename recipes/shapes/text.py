"""A small CLIP text encoder, trained first and then frozen, as Stable Diffusion's is."""

import json
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from data import caption, training_picture
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from reground.backbones.unet.text import TextEncoder
from reground.shapes.world import BACKGROUNDS, COLOURS, NUMBERS, PLURALS, SHAPES, VOCABULARY
from reground.training.fit import fit

LENGTH, WIDTH = 40, 64
START, END = "<|startoftext|>", "<|endoftext|>"
SINGULARS = {plural: shape for shape, plural in PLURALS.items()}
MEANINGS = [*SHAPES, *COLOURS, *NUMBERS, *BACKGROUNDS, "black", "white"]


def build_tokenizer() -> CLIPTokenizer:
    """Byte-pair merges that make each word of the vocabulary one token."""
    learner = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    learner.pre_tokenizer = pre_tokenizers.Whitespace()
    learner.train_from_iterator(VOCABULARY, trainers.BpeTrainer(end_of_word_suffix="</w>", show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    words = [f"{word}</w>" for word in VOCABULARY]
    # Whole words come first, so their ids do not depend on how the trainer breaks ties.
    tokens = dict.fromkeys([START, END, *words, *sorted(learned["vocab"])])
    merges = [tuple(pair) for pair in learned["merges"]]
    return CLIPTokenizer({token: index for index, token in enumerate(tokens)}, merges, model_max_length=LENGTH)


def train_text_encoder(work: Path, steps: int) -> TextEncoder:
    """Each word learns what it says of its object, and the end token which words the text has."""
    torch.manual_seed(0)
    tokenizer = build_tokenizer()
    config = CLIPTextConfig(
        vocab_size=256,
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=LENGTH,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
    )
    encoder, head = CLIPTextModel(config), nn.Linear(WIDTH, len(MEANINGS))
    text = TextEncoder(tokenizer, encoder)

    def losses_at(step: int) -> dict[str, Tensor]:
        texts, targets = texts_with_meanings(step)
        return {"meaning": F.mse_loss(head(text.prompts(texts)), targets) * len(MEANINGS)}

    fit(nn.ModuleList([encoder, head]), losses_at, steps=steps, learning_rate=2e-3, checkpoint=work / "text.pt")
    encoder.requires_grad_(False).eval()
    return text


def texts_with_meanings(step: int) -> tuple[list[str], Tensor]:
    """Captions and phrases, and what each of their tokens should carry, from the start token on."""
    rng = Random(f"text {step}")
    pictures = [training_picture(rng) for _ in range(16)]
    figures = [picture.figures[0] for picture in pictures[:8]]
    texts = [caption(rng, picture) for picture in pictures] + [rng.choice([f.phrase, f.shape]) for f in figures]
    return texts, torch.tensor([_meanings(prompt) for prompt in texts])


def _meanings(prompt: str) -> list[list[float]]:
    """For each token, which of `MEANINGS` it carries. A shape also carries the colour and number before it."""
    words = [SINGULARS.get(word, word) for word in prompt.replace(",", " ,").replace(".", " .").split()]
    carried, attributes = [set()], set()
    for word in words:
        attributes = attributes | {word} if word in (*COLOURS, *NUMBERS, *SHAPES) else set()
        carried.append(attributes | {word})
        if word in SHAPES:
            attributes = set()
    carried += [set(words)] + [set()] * (LENGTH - len(carried) - 1)
    return [[float(meaning in known) for meaning in MEANINGS] for known in carried]
