"""The planner, with scripted replies, a stand-in server on loopback, and a real small model."""

import itertools
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import DATA

from reground import Planner, PlanningError, Region, Scene, read_scenes
from reground.evaluation.benchmarks import load_benchmark
from reground.formats.png import read_record
from reground.spec.boxes import iou

KEY = "sk-stand-in-0123456789"
BALLOON, HOUSE = (51, 51, 154, 205), (102, 307, 358, 486)
SKY = Scene(
    prompt="a balloon over a house, in watercolour",
    regions=[Region(phrase="balloon", box=(0.1, 0.1, 0.3, 0.4)), Region(phrase="House", box=(0.2, 0.6, 0.7, 0.95))],
    seed=4,
)


def reply(*relations, counts=(), prompt="", **boxes):
    objects = [
        {"name": name, "count": dict(counts).get(name, len(some)), "boxes": some} for name, some in boxes.items()
    ]
    stated = [dict(zip(("subject", "relation", "object"), relation, strict=True)) for relation in relations]
    return json.dumps({"objects": objects, "relations": stated, "prompt": prompt})


class Scripted:
    name = "scripted"

    def __init__(self, *replies):
        self.replies, self.questions = iter(replies), []

    def __call__(self, messages, schema):
        self.questions.append(messages[-1]["content"])
        return next(self.replies)


def test_counts_positions_and_the_canvas_are_repaired_and_reported():
    chat = Scripted(
        reply(("cat", "left of", "dog"), counts={"dog": 1}, cat=[(400, 0, 600, 100)], dog=[(200, 300, 300, 400), HOUSE])
    )
    plan = Planner(chat).plan("three cats left of a dog, without any birds")
    assert (plan.scene.prompt, plan.scene.negative_prompt, chat.questions) == (
        "three cats left of a dog",
        "birds",
        [plan.scene.prompt],
    )
    boxes = {name: [r.box for r in plan.scene.regions if r.phrase == name] for name in ("cat", "dog")}
    [dog] = boxes["dog"]
    assert len(set(boxes["cat"])) == 3
    assert all(cat[0] + cat[2] < dog[0] + dog[2] for cat in boxes["cat"])
    for words in ("count of 3", "count of 1", "so that cat is left of dog"):
        assert words in " ".join(plan.repairs)


def test_added_boxes_hide_none_of_their_kind():
    boxes = Planner(Scripted(reply(cat=[(100, 100, 400, 400)] * 2))).plan("three cats").scene.boxes
    assert len(boxes) == 3
    assert all(iou(a, b) < 0.1 for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (reply(("cat", "above", "dog"), ("dog", "above", "cat"), cat=[BALLOON], dog=[HOUSE]), "cannot all hold"),
        ("sun: (400, 100)", "2 coordinates"),
        ("cat: (0.1, 0.1, 0.5, 0.5)", "not fractions"),
        (reply(counts={"ant": 10**9}, ant=[BALLOON]), "at most 30"),
        ("No.", "no layout"),
    ],
    ids=range(5),
)
def test_the_model_is_asked_again_with_the_fault_named_but_not_for_ever(bad, fault):
    chat = Scripted(bad, reply(cat=[BALLOON]))
    assert [region.phrase for region in Planner(chat).plan("pets").scene.regions] == ["cat"]
    assert fault in chat.questions[1]
    with pytest.raises(PlanningError, match="3 tries"):
        Planner(Scripted(bad, bad, bad)).plan("pets")


@pytest.mark.parametrize(
    ("proposed", "prompt"),
    [
        ("a sun and a balloon over a house, in watercolour",) * 2,
        ("a sun", "a balloon over a house, in watercolour, a sun"),
        ("", "a balloon over a house, in watercolour, a sun"),
    ],
)
def test_an_edit_changes_only_what_it_mentions_and_the_prompt_follows(proposed, prompt):
    changes = {
        "balloon": [(351, 51, 454, 205)],
        "house": [(0, 0, 99, 99)],
        "sun": [(400, 20, 500, 120)],
        "bird": [HOUSE],
    }
    chat = Scripted(reply(("sun", "left of", "balloon"), prompt=proposed, **changes))
    scene = Planner(chat).edit(SKY, "move the balloon right and add a sun on its left").scene
    balloon, house, sun = scene.regions
    assert (house, sun.phrase, scene.prompt, scene.seed) == (SKY.regions[1], "sun", prompt, 4)
    assert 0.3 < sun.box[0] < balloon.box[0]


def test_an_edit_removes_the_right_one_and_keeps_a_canvas():
    cats = [Region(phrase="cat", box=(10, 10, 90, 90)), Region(phrase="cat", box=(110, 10.3, 190, 90))]
    before = Scene(prompt="two cats on a rug", regions=cats, canvas=(200, 100))
    after = Planner(Scripted("cat: (282, 53, 486, 461)")).edit(before, "remove the left cat").scene
    assert after == before.replace(prompt="a cat on a rug", regions=cats[1:])


def test_an_edit_tells_regions_with_the_same_noun_apart():
    cars = SKY.replace(regions=[Region(phrase=f"{colour} car", box=(0.1, 0.1, 0.3, 0.3)) for colour in ("red", "blue")])
    both_moved = reply(red_car=[HOUSE], blue_car=[HOUSE])
    assert Planner(Scripted(both_moved)).edit(cars, "move the red car down").scene.regions[1] == cars.regions[1]
    assert Planner(Scripted()).edit(cars, "without the red car").scene.regions == cars.regions[1:]
    with pytest.raises(PlanningError, match="Nothing has changed"):
        Planner(Scripted(*[both_moved] * 3)).edit(cars, "add a sun")


def test_an_edit_about_all_of_it_may_change_everything():
    chat = Scripted(reply(balloon=[BALLOON], house=[HOUSE]), reply(balloon=[(0, 0, 64, 64)], house=[(0, 448, 64, 512)]))
    assert Planner(chat).edit(SKY, "make it all smaller").scene.boxes == [(0, 0, 0.125, 0.125), (0, 0.875, 0.125, 1)]
    assert "Nothing has changed" in chat.questions[1]


def test_without_any_removes_them_and_needs_no_model():
    scene = Planner(Scripted()).edit(SKY.replace(prompt="a balloon and a house"), "Without any balloons").scene
    assert (scene.prompt, scene.negative_prompt, scene.regions) == ("a house", "balloons", SKY.regions[1:])


class StandIn(BaseHTTPRequestHandler):
    """The requested model's name says how to behave."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers, request))
        mode, status, choice = request["model"], 200, {"finish_reason": "stop"}
        text = "No." if "hopeless" in json.dumps(request) else reply(circle=[(60, 60, 260, 260)])
        choice["message"] = {"role": "assistant", "content": "a shiny thing at dusk" if mode == "captions" else text}
        if mode.isdigit() or (mode == "no-schemas" and "response_format" in request):
            status = int(mode) if mode.isdigit() else 400
        choice |= {"cut": {"finish_reason": "length"}, "refusal": {"message": {"refusal": "I will not"}}}.get(mode, {})
        body = json.dumps({"choices": [choice]} if status == 200 else {"error": self.headers["Authorization"]}).encode()
        body = {"page": b"<html>", "empty": b"{}"}.get(mode, body)
        self.send_response(status)
        headers = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Retry-After-Ms": 1,
            "Location": "/elsewhere",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        while mode == "trickle" and body and not self.server.closing.wait(0.1):
            self.wfile.write(body[:1])
            body = body[1:]
        self.wfile.write(body[:10] if mode == "hang-up" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("REGROUND_LLM_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.seen, server.closing, server.handle_error = [], threading.Event(), lambda *_: None
        server.flags = ("--llm-url", f"http://127.0.0.1:{server.server_port}/v1", "--llm")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.mark.parametrize("mode", ["good", "no-schemas"])
def test_plan_writes_a_scene_and_draws_it(reground, server, mode):
    assert reground("plan", "a circle", *server.flags, mode, "-o", "a.json", "--draw", "a.png") == (
        0,
        "saved a.json\n",
        "",
    )
    assert read_scenes("a.json")[0].regions == (
        Region(phrase="circle", box=(60 / 512, 60 / 512, 260 / 512, 260 / 512)),
    )
    assert Path("a.png").exists()
    assert "$ref" not in json.dumps(server.seen[0][1]["response_format"]["json_schema"]["schema"])
    assert reground("plan", "--scene", "a.json", "--edit", "no circles", *server.flags, mode, "-o", "a.json")[0] == 2


@pytest.mark.parametrize(
    ("mode", "message", "requests"),
    [
        ("401", "REGROUND_LLM_KEY", 1),
        ("429", "429", 3),
        ("503", "503", 3),
        ("307", "307", 1),
        ("cut", "cut the reply off", 1),
        ("refusal", "refused: I will not", 1),
        ("page", "not answer with a chat completion", 1),
        ("empty", "not answer with a chat completion", 1),
        ("hang-up", "hung up", 3),
        ("trickle", "no answer in 0.5 s", 1),
    ],
)
def test_a_faulty_server_gives_a_clear_error_and_no_file(reground, server, mode, message, requests):
    timeout = 0.5 if mode == "trickle" else 30
    status, output, errors = reground("plan", "a circle", *server.flags, mode, "--llm-timeout", timeout, "-o", "a.json")
    assert (status, output, list(Path().iterdir()), len(server.seen)) == (1, "", [], requests)
    assert message in errors
    assert KEY not in errors


def test_a_server_that_is_down_is_named(reground):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        assert f"{url} cannot be reached" in reground("plan", "a cat", "--llm-url", url, "--llm", "x")[2]


def test_openais_credentials_go_to_no_other_server(reground, server, monkeypatch):
    monkeypatch.delenv("REGROUND_LLM_KEY")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: secret\nAuthorization: Bearer secret")
    assert reground("plan", "a circle", *server.flags, "good")[0] == 0
    assert "secret" not in str(server.seen[0][0])
    status, _, errors = reground("plan", "a", "--llm-url", server.flags[1].replace("//", "//me:secret@"), "--llm", "x")
    assert (status, "secret" in errors) == (2, False)


def test_generate_plans_first_and_keeps_the_key_out_of_the_png(reground, server):
    assert (
        reground(
            "generate",
            "a red circle on snow without rings",
            "--plan",
            *server.flags,
            "good",
            "--model",
            "shapes",
            "--verify",
            "--seed",
            0,
        )[0]
        == 0
    )
    scene = read_record(Path("out.png")).scene
    assert (scene.prompt, scene.negative_prompt, len(scene.regions)) == ("a red circle on snow", "rings", 1)
    assert server.seen[0][0]["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in Path("out.png").read_bytes()


def test_a_file_of_prompts_names_those_that_got_no_layout(reground, server):
    Path("prompts.txt").write_text("un café\n\nhopeless\na circle\n", "utf-8-sig", newline="\r\n")
    status, _, errors = reground("plan", "--prompts", "prompts.txt", *server.flags, "good", "-o", "all.jsonl")
    assert (status, [scene.prompt for scene in read_scenes("all.jsonl")]) == (1, ["un café", "a circle"])
    assert 'line 3: "hopeless" is left out' in errors


def test_rewritten_captions_are_marked_as_model_written(reground, server):
    shutil.copytree(DATA / "benchmarks/nsr1k", "data")
    assert (
        reground(
            "evaluate", "captions", "nsr1k-gpt-counting", "--data", "data", "--limit", 3, *server.flags, "captions"
        )[0]
        == 0
    )
    benchmark = load_benchmark("nsr1k-gpt-counting", Path("data"))
    assert [(case.scene.prompt, bool(case.scene.regions)) for case in benchmark.cases] == [
        ("a shiny thing at dusk", True)
    ] * 3
    assert "model-written, by captions" in benchmark.notes[0]


def test_a_real_local_model_lays_out_what_is_asked():
    planner = Planner.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    first = planner.plan("a balloon over a house")
    assert json.loads(first.replies[0]).keys() == {"objects", "relations"}
    assert {"balloon", "house"} <= {region.phrase for region in first.scene.regions}
    apples = planner.plan("four apples on a plate").scene.regions
    assert sum("apple" in region.phrase for region in apples) == 4
    assert 0 < len(planner.embellish("a cat").split()) <= 40
