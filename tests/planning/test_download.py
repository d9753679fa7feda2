"""Fetching a language model ahead of loading it, from a stand-in for the Hub."""

import pytest
from hub import serving
from huggingface_hub import constants

from reground import ModelError
from reground.planning.download import pending_download

FILES = {"config.json": b"{}", "model.safetensors": bytes(3000), "model.gguf": b"1", "onnx/model.safetensors": b"2"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(FILES) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path),
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "none")
        yield server


def test_a_download_is_sized_before_it_starts_and_made_once(hub, tmp_path):
    download, progress = pending_download("team/model"), []
    assert (download.size, hub.fetched) == (3002, [])
    download.fetch(progress.append)
    assert (progress[-1], sorted(hub.fetched)) == (3002, ["config.json", "model.safetensors"])
    assert [pending_download(name) for name in ("team/model", "team/other", str(tmp_path))] == [None] * 3


def test_a_refused_download_names_the_model(hub):
    download, hub.gated = pending_download("team/model"), True
    with pytest.raises(ModelError, match="team/model"):
        download.fetch(lambda done: None)
