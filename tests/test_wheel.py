import os
import subprocess
import sys
import tomllib
import zipfile

from packaging.requirements import Requirement
from PIL import Image
from support import FIGURES, ROOT, levels_apart, load


def test_the_wheel_alone_draws_offline_without_torchvision(shapes, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "scene.json").write_text(FIGURES.model_dump_json())
    script = f"""
import sys
sys.modules["torchvision"] = None
def refuse_the_network(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(refuse_the_network)
import reground.cli
assert reground.__file__.startswith({str(tmp_path)!r})
for model in ("shapes", "shapes-flux"):
    command = f"generate --scene scene.json --model {{model}} --seed 0 --device cpu -o {{model}}.png"
    assert reground.cli.main(command.split()) == 0
"""
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    assert (tmp_path / "site/reground/py.typed").exists()
    for name, pipeline in {"shapes": shapes, "shapes-flux": load("shapes-flux")}.items():
        assert levels_apart(Image.open(tmp_path / f"{name}.png"), pipeline(FIGURES, seed=0).image) <= 1


def test_the_oldest_pillow_that_we_allow_reads_avif():
    """Its wheels have done so since 11.3."""
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    [pillow] = (requirement for requirement in requirements if requirement.name == "pillow")
    assert "11.2.1" not in pillow.specifier
