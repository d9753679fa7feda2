"""The planner against a real llama.cpp server. Put `llama-server` on the PATH to run it."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from reground import Planner, PlanningError, Region, Scene
from reground.errors import NoLayoutError
from reground.planning.operations import read_edit
from reground.planning.server import ServerChat

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]

MODEL, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "a-key-for-this-test"
SKY = Scene(
    prompt="a red balloon over a house",
    regions=[
        Region(phrase="red balloon", box=(0.1, 0.1, 0.3, 0.4), layer=1),
        Region(phrase="house", box=(0.2, 0.6, 0.7, 0.95), weight=1.5),
    ],
)
CHANGES = ["move the balloon up", "make the red one green", "add a sun above the house", "without any balloons"]


def write_gguf(folder, path):
    """A Llama-shaped model with SmolLM's tokenizer, in 8-bit weights."""
    import gguf

    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_text("utf-8")) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring channels, not a head's halves
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType.Q8_0 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(weight.float().numpy(), kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    work = tmp_path_factory.mktemp("llama")
    write_gguf(Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])), work / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = f"--model model.gguf --host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --temp 0"
    with (
        (work / "log.txt").open("w") as log,
        subprocess.Popen(
            ["llama-server", *options.split(), "--api-key", KEY], cwd=work, stdout=log, stderr=log
        ) as server,
    ):
        try:
            while not is_ready(port):
                assert server.poll() is None, (work / "log.txt").read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_ready(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health").is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def planner(url, monkeypatch):
    def complete(chat, messages, schema, real=ServerChat._complete):
        assert schema, "the server refused the schema"
        return real(chat, messages, schema)

    monkeypatch.setattr(ServerChat, "_complete", complete)
    return Planner.from_server(url, "smollm2", key=KEY, timeout=600)


def test_a_plan_has_what_the_prompt_names(planner):
    plan = planner.plan("a balloon over a house")
    print(plan.replies, plan.repairs)
    assert json.loads(plan.replies[0]).keys() == {"objects", "relations"}
    assert {"balloon", "house"} <= {region.phrase for region in plan.scene.regions}


def test_edits_follow_the_schema_and_change_only_the_regions_that_they_number(planner):
    """A model this small often chooses the wrong operations, so their sense is printed and not judged."""
    applied = 0
    for change in CHANGES:
        try:
            plan = planner.edit(SKY, change)
        except NoLayoutError as error:
            print(change, "->", error, error.replies)
            continue
        print(change, "->", plan.replies, plan.scene, plan.repairs)
        assert json.loads(plan.replies[-1]).keys() == {"operations", "relations"}
        edit = read_edit(plan.replies[-1], len(SKY.regions))
        for index in {0, 1} - {*edit.moved, *edit.relabelled, *edit.removed}:
            assert plan.scene.regions[plan.origins.index(index)] == SKY.regions[index]
        applied += 1
    assert applied


def test_a_wrong_key_is_named(url):
    with pytest.raises(PlanningError, match=r"401.*REGROUND_LLM_KEY"):
        Planner.from_server(url, "smollm2", key="another-key").plan("a cat")
