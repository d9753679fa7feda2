import os
import subprocess
import sys
import zipfile

from PIL import Image
from support import FIGURES, ROOT, levels_apart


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
sys.exit(reground.cli.main("generate --scene scene.json --model shapes --seed 0 --device cpu".split()))
"""
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    assert (tmp_path / "site/reground/py.typed").exists()
    assert levels_apart(Image.open(tmp_path / "out.png"), shapes(FIGURES, seed=0).image) <= 1
