import os
import shutil

import pytest
from huggingface_hub import constants
from hypothesis import settings
from support import DATA
from user_plugin import plugin  # noqa: F401

from reground import Pipeline
from reground.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# httpcore2 overflows on a timeout of over 24 days, which some mirrors' settings give to mean none.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(constants.HF_HUB_ETAG_TIMEOUT)


@pytest.fixture(scope="session")
def gligen():
    return Pipeline.from_pretrained(DATA / "gligen-2023", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def plain():
    return Pipeline.from_pretrained(DATA / "sd-2023", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def shapes():
    return Pipeline.from_pretrained("shapes", device="cpu")


@pytest.fixture
def checkpoint(tmp_path):
    """A copy of the tiny GLIGEN that a test may damage."""
    return shutil.copytree(DATA / "gligen-2023", tmp_path / "checkpoint")


@pytest.fixture
def reground(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and gives its status, output and errors."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
