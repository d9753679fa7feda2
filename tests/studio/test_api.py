import hashlib
import io
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import httpx
import pytest
from PIL import ExifTags, Image
from studio_server import serving
from support import DATA, FIGURES, PETS, ROOT, levels_apart

from reground import Pipeline, Region, Result, Scene, Settings
from reground.formats.images import parse_record
from reground.formats.scenes import scene_json
from reground.spec import rasters
from reground.studio.about import describe
from reground.studio.history import History
from reground.studio.tasks import Task
from reground.verification.shapes import find_background

JOB = {"scene": scene_json(FIGURES), "settings": {"steps": 4, "seed": 3, "wiring": "parallel", "methods": []}}
LONG = JOB | {"settings": {"steps": 150, "width": 256, "height": 256}, "count": 8}


@pytest.fixture
def api(shapes, tmp_path):
    with serving(shapes, tmp_path / "history") as address, httpx.Client(base_url=address, timeout=60) as client:
        yield client


def ended(api, response):
    assert response.is_success, response.text
    return api.get(f"/api/jobs/{response.json()['id']}", params={"wait": 60}).json()


def picture(api, job, number=0):
    return api.get(job["entry"]["pictures"][number]["url"]).content


def image(api, job, number=0):
    return Image.open(io.BytesIO(picture(api, job, number)))


def test_a_job_makes_what_the_library_makes(api, shapes):
    job = ended(api, api.post("/api/jobs", json=JOB | {"count": 2, "against": {"wiring": "sequential", "gamma": 0.5}}))
    shown = [(made["label"], made["seed"]) for made in job["entry"]["pictures"]]
    assert shown == [
        (label, seed) for seed in (3, 4) for label in ("ReGround (parallel), gamma 1", "GLIGEN (sequential), gamma 0.5")
    ]
    expected = shapes(FIGURES, steps=4, seed=4, wiring="sequential", gamma=0.5, methods=()).image
    assert levels_apart(Image.open(io.BytesIO(picture(api, job, 3))), expected) <= 1


def test_twenty_clients_get_their_own_images_or_a_clear_busy(api, shapes):
    def client(number):
        scene = FIGURES.replace(regions=[FIGURES.regions[0].replace(box=(number / 40, 0.1, 0.5 + number / 40, 0.6))])
        response = api.post("/api/jobs", json={"scene": scene_json(scene), "settings": {"steps": 8, "seed": number}})
        if response.status_code == 503:
            assert ("busy" in response.json()["message"], response.headers["Retry-After"]) == (True, "5")
            return None
        return scene, number, picture(api, ended(api, response))

    with ThreadPoolExecutor(20) as clients:
        served = list(filter(None, clients.map(client, range(20))))
    assert len(served) >= 9
    for scene, seed, png in served:
        assert parse_record(io.BytesIO(png)).scene == scene
        assert levels_apart(Image.open(io.BytesIO(png)), shapes(scene, steps=8, seed=seed).image) <= 1


def test_the_queue_is_bounded_and_cancelling_frees_it(api):
    jobs = [api.post("/api/jobs", json=LONG) for _ in range(10)]
    assert [answer.status_code for answer in jobs] == [202] * 9 + [503]
    while not (running := api.get(f"/api/jobs/{jobs[0].json()['id']}?wait=0.05&preview=true").json())["preview"]:
        assert running["status"] == "running"
    assert 0 <= running["progress"] < 1
    assert find_background(rasters.decode(running["preview"]))[0] == "snow"
    cancelled = [api.delete(f"/api/jobs/{answer.json()['id']}") for answer in reversed(jobs[:9])]
    assert {ended(api, answer)["status"] for answer in cancelled} == {"cancelled"}
    assert ended(api, api.post("/api/jobs", json=JOB))["status"] == "done"
    assert len(api.get("/api/history").json()) == 1


def test_a_job_that_is_finishing_is_cancelled_at_once_and_leaves_nothing(api, monkeypatch, tmp_path):
    saving, cancelled, save = threading.Event(), threading.Event(), Result.save

    def slow_save(result, path):
        saving.set()
        cancelled.wait(60)
        save(result, path)

    monkeypatch.setattr(Result, "save", slow_save)
    url = f"/api/jobs/{api.post('/api/jobs', json=JOB).json()['id']}"
    assert saving.wait(60)
    assert (api.get(url).json()["stage"], api.delete(url).json()["status"]) == ("finishing", "cancelled")
    cancelled.set()
    after = ended(api, api.post("/api/jobs", json=JOB))
    assert [path.parent.name for path in tmp_path.glob("history/*/0.png")] == [after["id"]]
    assert api.delete(f"/api/jobs/{after['id']}").json()["status"] == "done"


def test_retries_are_a_stage_of_their_own(api, monkeypatch):
    stages, check = [], Task.check
    monkeypatch.setattr(Task, "check", lambda task: (stages.append(task.stage), check(task)))
    hopeless = {"steps": 3, "seed": 0, "attempts": 2, "gamma": 0, "methods": []}
    ended(api, api.post("/api/jobs", json=JOB | {"settings": hopeless}))
    assert [stage for stage, _ in groupby(stages)] == [None, "drawing", "finishing", "retrying", "finishing"]


def test_a_failed_job_leaves_the_server_working(api, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Pipeline, "run", lambda *_, **__: 1 / 0)
        assert "ZeroDivisionError" in ended(api, api.post("/api/jobs", json=JOB))["problem"]["message"]
    assert ended(api, api.post("/api/jobs", json=JOB))["status"] == "done"


def region(**fields):
    return {
        "scene": {"prompt": "a ring", "regions": [{"phrase": "ring", "box": [0, 0, 1, 1]}, {"phrase": "ring"} | fields]}
    }


PICTURE = str(DATA / "expected-0.png")


@pytest.mark.parametrize(
    ("request_", "field", "words"),
    [
        (region(box=[0.5, 0, 0.1, 1]), "regions.1.box", "reversed"),
        (region(box=[0, 0, 1, 1], phrase="cat"), "regions.1.phrase", "does not know"),
        ({"scene": {"prompt": "a cat"}}, "prompt", "does not know"),
        ({"scene": {"prompt": "a ring", "negative_prompt": "cat"}}, "negative_prompt", "does not know"),
        (JOB | {"settings": {"steps": 151}}, "settings.steps", "limit of 150"),
        (JOB | {"settings": {"steps": "600"}}, "settings.steps", "limit of 150"),
        (JOB | {"settings": {"width": 9000}}, "settings.width", "limit of 256"),
        ({"scene": {"prompt": "a ring", "canvas": [900, 100]}}, "settings.width", "limit of 256"),
        (JOB | {"against": {"attempts": 9}}, "against.attempts", "limit of 8"),
        (JOB | {"against": {"methods": ["refocus:size=1"]}}, "against.methods", "Unknown key"),
        (JOB | {"count": 9}, "count", "1 to 8"),
        (JOB | {"count": "two"}, "count", 'count = "two" is not valid'),
        (JOB | {"settings": {"colour": 1}}, "settings", "Unknown key"),
        (JOB | {"model": "team/model"}, "model", "not permitted"),
        ({"scene": "scene.json"}, None, "must be a JSON object"),
    ],
)
def test_a_refusal_names_the_field_to_change(api, request_, field, words):
    response = api.post("/api/jobs", json=request_)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert words in response.json()["message"]
    assert not re.search(r"body\.|--[a-z]", response.json()["message"])


def test_a_refusal_names_the_part_of_the_request_too(api):
    requests = region(box=[0.5, 0, 0.1, 1]), JOB | {"against": {"steps": 0}}
    assert [api.post("/api/jobs", json=request).json()["place"] for request in requests] == ["regions.1", "against"]


@pytest.mark.parametrize(
    "request_",
    [
        region(mask=PICTURE),
        region(box=[0, 0, 1, 1], image=PICTURE),
        {"scene": {"prompt": "a ring", "source_image": PICTURE}},
        {"scene": {"prompt": "a ring", "control_image": PICTURE}},
    ],
)
def test_no_request_names_a_file(api, request_):
    assert "names the file" in api.post("/api/jobs", json=request_).json()["message"]


def test_other_sites_and_large_uploads_are_refused(api):
    for header in (
        {"Host": "evil.example"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        assert api.get("/api/history", headers=header).status_code == 403
    assert api.get("/", headers={"Host": "localhost:1", "Origin": "http://localhost:1"}).status_code == 200
    assert api.post("/api/open", content=iter([b"{}"])).status_code == 411
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as raw:
        raw.sendall(b"POST /api/open HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 413"
    assert api.get("/api/history/%2e%2e/request").status_code == 404


def test_the_command_serves_and_asks_for_a_token_once_it_has_a_public_name(tmp_path):
    command = [sys.executable, "-m", "reground", "studio", "--model", "shapes", "--history", tmp_path, "--port"]
    with subprocess.Popen([*command, "0", "--allow-host", "Studio.test"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = httpx.URL(server.stdout.readline().split()[-1])
            with httpx.Client(base_url=address.copy_with(query=None), timeout=60) as client:
                assert [client.get(path).status_code for path in ("/", "/api/history", "/?token=wrong")] == [401] * 3
                bearer = {"Authorization": f"Bearer {address.params['token']}"}
                assert client.get("/openapi.json", headers=bearer | {"Host": "studio.test"}).status_code == 200
                assert client.get("/", headers=bearer | {"Host": "evil.example"}).status_code == 403
                assert "token" not in str(client.get(address, follow_redirects=True).url)
                assert client.get("/api/history").status_code == 200
            second = subprocess.run([*command, str(address.port)], capture_output=True, text=True)
            assert (second.returncode, "Choose another --port" in second.stderr) == (2, True)
        finally:
            server.terminate()


def test_openapi_describes_scenes_and_settings(api):
    document = api.get("/openapi.json").json()
    assert {"/api/jobs", "/api/plan", "/api/open", "/api/history"} <= document["paths"].keys()
    assert "gamma" in document["components"]["schemas"]["Settings"]["properties"]
    assert "box" in document["components"]["schemas"]["Region"]["properties"]


def test_the_history_outlives_the_server_and_opens_entries_of_the_first_release(shapes, tmp_path):
    history = shutil.copytree(DATA / "stored/studio-1-compared", tmp_path / "history")
    with serving(shapes, history) as address, httpx.Client(base_url=address, timeout=60) as api:
        job = ended(api, api.post("/api/jobs", json=JOB | {"settings": {"steps": 2}}))
    with serving(shapes, history) as address, httpx.Client(base_url=address, timeout=60) as api:
        newest, old = api.get("/api/history").json()
        assert newest == job["entry"]
        stored = json.loads((history / old["id"] / "entry.json").read_text())
        assert stored["pictures"][0]["regions"][0].items() <= old["pictures"][0]["regions"][0].items()
        for entry in (newest, old):
            again = ended(api, api.post("/api/jobs", json=api.get(f"/api/history/{entry['id']}/request").json()))
            for number in range(len(entry["pictures"])):
                assert levels_apart(image(api, again, number), image(api, {"entry": entry}, number)) <= 2
        assert api.get("/api/history", params={"before": newest["id"]}).json() == [old]
        assert api.delete(f"/api/history/{old['id']}").status_code == 204
        assert not (history / old["id"]).exists()


def test_the_documented_program_runs(api):
    program = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/studio.md").read_text(), re.DOTALL)[1], program)
    png = program["generate"](
        str(api.base_url), {"prompt": "a ring", "regions": [{"phrase": "ring", "box": [0, 0, 1, 1]}]}
    )
    assert parse_record(io.BytesIO(png)).settings.seed == 0


def opened(api, content, **params):
    return api.post("/api/open", content=content, params=params).json()


def test_an_upload_is_a_scene_an_earlier_png_or_a_photo(api):
    png = picture(api, ended(api, api.post("/api/jobs", json=JOB)))
    earlier = opened(api, png)
    assert (earlier["scene"], earlier["settings"]["seed"], "cfg" in earlier["settings"]) == (JOB["scene"], 3, False)
    assert opened(api, api.post("/api/scene-file", json=JOB).content) == earlier
    assert opened(api, png, as_photo=True)["photo"] == f"upload:{hashlib.sha256(png).hexdigest()}"
    assert opened(api, json.dumps(JOB["scene"]).encode("utf-16"))["scene"] == JOB["scene"]
    assert "names the file" in opened(api, json.dumps(region(mask=PICTURE)["scene"]))["message"]
    assert "neither a picture nor a scene" in opened(api, b"%!PS-Adobe-3.0")["message"]
    assert opened(api, png[: len(png) // 2], as_photo=True)["field"] == "file"


def test_a_png_of_another_model_keeps_its_scene_and_seed(api, gligen, tmp_path):
    gligen(PETS, steps=2, seed=7).save(tmp_path / "pets.png")
    answer = opened(api, (tmp_path / "pets.png").read_bytes())
    assert (answer["scene"], answer["settings"]["seed"], "steps" in answer["settings"]) == (scene_json(PETS), 7, False)
    assert "gligen-2023" in answer["warning"]


def test_a_photo_is_uploaded_once_and_deleted_with_the_last_entry_that_has_it(api, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 300), "white").save(jpeg := io.BytesIO(), "JPEG", exif=exif)
    photo = opened(api, jpeg.getvalue())["photo"]
    [stored] = tmp_path.glob("history/uploads/*")
    assert stored.read_bytes() == jpeg.getvalue()
    assert Image.open(io.BytesIO(api.get(f"/api/uploads/{stored.name}").content)).size == (300, 200)

    request = {"scene": JOB["scene"] | {"source_image": photo}, "settings": {"steps": 2, "strength": 0.9}}
    jobs = [ended(api, api.post("/api/jobs", json=request)) for _ in range(3)]
    assert image(api, jobs[0]).size == (300, 200)
    assert str(tmp_path).encode() not in picture(api, jobs[0])
    assert opened(api, picture(api, jobs[0]))["scene"]["source_image"] == photo
    api.delete(f"/api/history/{jobs[0]['id']}")
    assert stored.exists()
    api.delete(f"/api/history/{jobs[1]['id']}")
    png = picture(api, jobs[2])
    api.delete(f"/api/history/{jobs[2]['id']}")
    assert not stored.exists()
    assert api.post("/api/jobs", json=request).json()["field"] == "source_image"
    assert "Open that picture here first" in opened(api, png)["message"]


def test_only_uploads_that_are_old_and_in_no_entry_are_cleared_at_the_start(api, tmp_path):
    used, unused, _ = (opened(api, plain_png(colour))["photo"] for colour in ("white", "black", "blue"))
    ended(api, api.post("/api/jobs", json=JOB | {"scene": JOB["scene"] | {"source_image": used}}))
    paths = [tmp_path / "history/uploads" / name.removeprefix("upload:") for name in (used, unused)]
    for path in paths:
        os.utime(path, (0, 0))
    History(tmp_path / "history")
    assert ([path.exists() for path in paths], len([*tmp_path.glob("history/uploads/*")])) == ([True, False], 2)


def plain_png(colour):
    Image.new("RGB", (64, 64), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ('{"prompt": "a ring", "canvas": [1' + "0" * 400 + ", 1]}", "canvas"),
        ('{"prompt": "a ring", "\\ud83d": 1}', "half"),
        ('{"prompt": "a ring \\ud83d"}', "half"),
        ('{"prompt": "' + "<lora:" * 1500 + '"}', "cut off"),
        ('{"prompt": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested"),
    ],
    ids=["huge canvas", "surrogate key", "half an emoji", "open tags", "deep"],
)
def test_a_scene_past_a_limit_is_refused_clearly(api, scene, words):
    as_json = {"headers": {"Content-Type": "application/json"}}
    answer = api.post("/api/jobs", content=f'{{"scene": {scene}}}', **as_json)
    assert (answer.is_client_error, words in answer.json()["message"].lower()) == (True, True), answer.text
    assert api.post("/api/open", content=scene).status_code < 500
    assert api.post("/api/plan", content=f'{{"text": "\\ud83d", "scene": {scene}}}', **as_json).is_client_error


def test_a_model_without_grounding_is_not_offered_its_settings(plain):
    about = describe(plain.model)
    assert {"wiring", "gamma", "control_scale"}.isdisjoint(about.settings_schema)
    assert about.settings_schema["preset"]["anyOf"][0]["enum"] == ["fast"]
    assert plain.prepare(Scene(**about.example["scene"]), Settings(**about.example["settings"])).methods


def test_the_copied_command_makes_the_same_image_and_its_text_stays_text(gligen, tmp_path, reground):
    words = "-rf'; $(touch ran) `touch ran` \"!x"
    scene = Scene(
        prompt=words,
        negative_prompt="--force",
        canvas=(300, 200),
        regions=[Region(phrase="-cat", box=(1e-7, 20, 150, 180))],
    )
    request = {
        "scene": scene_json(scene),
        "settings": {"steps": 2, "seed": 5, "methods": ["a-star:step_size=2"], "tiled_vae": False},
    }
    with serving(gligen, tmp_path / "history") as address, httpx.Client(base_url=address, timeout=60) as api:
        command = api.post("/api/command", json=request).json()["command"]
        png = picture(api, ended(api, api.post("/api/jobs", json=request)))
        painted = scene_json(PETS.replace(source_image=Image.open(PICTURE)))
        assert "--scene scene.json" in api.post("/api/command", json={"scene": painted}).json()["command"]
    echoed = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True
    ).stdout.splitlines()
    assert (echoed, Path("ran").exists()) == (shlex.split(command), False)
    assert reground(*echoed[1:], "--device", "cpu")[0] == 0
    assert Image.open("out.png").tobytes() == Image.open(io.BytesIO(png)).tobytes()
