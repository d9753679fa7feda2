"""Language models in this process: tiny random ones of several families, and a real small one."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reground import Planner
from reground.planning.local import LocalChat
from reground.planning.waiting import carry_on

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.3,
    "eos_token_id": 256,
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
LINEAR = {
    f"linear_{part}": 8 if "dim" in part else 2
    for part in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
}
FAMILIES = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    "gemma3": lambda: transformers.Gemma3Config(
        text_config=SIZES
        | {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
        vision_config=VISION,
        mm_tokens_per_image=4,
    ),
    "qwen3.5": lambda: transformers.Qwen3_5TextConfig(
        **SIZES, **LINEAR, head_dim=16, layer_types=["linear_attention", "full_attention"]
    ),
    "lfm2": lambda: transformers.Lfm2Config(**SIZES, layer_types=["conv", "full_attention"]),
}


def tiny_chat(family, folder):
    """Its tokenizer has a token for each byte and one more than the model knows, as Gemma 3's has."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bytewise.add_special_tokens(["<end>", "<image>"])
    template = "{% for message in messages %}{{ message.content }}<end>{% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<end>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(FAMILIES[family]()).save_pretrained(folder)
    return LocalChat(str(folder), "cpu")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_answers_and_its_cache_changes_no_logit(family, tmp_path, monkeypatch):
    def checked(tokens):
        logits, uncached = cached(tokens), chat._model(torch.tensor([tokens]), use_cache=False).logits[0, -1]
        torch.testing.assert_close(logits, uncached, atol=1e-3, rtol=1e-3)
        return logits

    def cancel_soon():
        next(patience)

    monkeypatch.setattr("reground.planning.local.choose_dtype", lambda *_: torch.float32)
    chat, digit = tiny_chat(family, tmp_path), {"type": "integer", "minimum": 0, "maximum": 9}
    schema = {
        "type": "object",
        "properties": dict.fromkeys("xy", digit),
        "required": ["x", "y"],
        "additionalProperties": False,
    }
    cached, chat._logits, patience = chat._logits, checked, iter(range(2))
    with pytest.raises(StopIteration):
        chat([{"role": "user", "content": "a long shared start, cancelled"}], schema, cancel_soon)
    for ending in ("a cat", "a dog"):
        reply = chat([{"role": "user", "content": f"a long shared start, {ending}"}], schema, carry_on)
        assert json.loads(reply).keys() == {"x", "y"}


@pytest.mark.parametrize(
    ("made_for", "native", "used"),
    [("bfloat16", True, torch.bfloat16), ("bfloat16", False, torch.float32), ("float16", True, torch.float16)],
)
def test_a_model_made_for_bfloat16_never_runs_in_float16(monkeypatch, tmp_path, made_for, native, used):
    def stop(kind, name, device, dtype):
        raise InterruptedError(dtype)

    transformers.LlamaConfig(dtype=made_for).save_pretrained(tmp_path)
    monkeypatch.setattr("reground.planning.local.choose_device", torch.device)
    monkeypatch.setattr("reground.planning.local.load_pretrained", stop)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation or native)
    with pytest.raises(InterruptedError) as loading:
        Planner.from_pretrained(str(tmp_path), device="cuda")
    assert loading.value.args == (used,)


def test_a_real_local_model_lays_out_what_is_asked():
    planner = Planner.from_pretrained(SMALL_MODEL, device="cpu")
    first = planner.plan("a balloon over a house")
    assert json.loads(first.replies[0]).keys() == {"objects", "relations"}
    assert {"balloon", "house"} <= {region.phrase for region in first.scene.regions}
    apples = planner.plan("four apples on a plate").scene.regions
    assert sum("apple" in region.phrase for region in apples) == 4
    assert 0 < len(planner.embellish("a cat").split()) <= 40
