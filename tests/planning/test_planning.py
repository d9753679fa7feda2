"""The planner, with scripted replies and a stand-in server on loopback."""

import itertools
import json
import shutil
import socket
from pathlib import Path

import pytest
from chats import Scripted, reply, stand_in_server
from support import DATA

from reground import Planner, PlanningError, Region, read_scenes
from reground.evaluation.benchmarks import load_benchmark
from reground.formats.images import read_record
from reground.spec.boxes import iou

KEY = "sk-stand-in-0123456789"
BALLOON, HOUSE = (51, 51, 154, 205), (102, 307, 358, 486)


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


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("REGROUND_LLM_KEY", KEY)
    with stand_in_server() as server:
        yield server


def test_waiting_for_a_server_can_be_cancelled(server):
    def check():
        if server.seen:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        Planner.from_server(server.url, "trickle").plan("a circle", check=check)


@pytest.mark.parametrize("mode", ["good", "no-schemas-400", "no-schemas-422", "proxy", "parts", "thought"])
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


def plan_file(reground, server, *prompts, flags=("-o", "all.jsonl")):
    """The status, the prompts that the server was asked for, and the errors."""
    Path("prompts.txt").write_text("\n".join(prompts), "utf-8-sig", newline="\r\n")
    server.seen.clear()
    status, _, errors = reground("plan", "--prompts", "prompts.txt", *server.flags, "good", *flags)
    return status, [request["messages"][-1]["content"] for _, request in server.seen], errors


def planned():
    return [scene.prompt for scene in read_scenes("all.jsonl")]


def test_a_file_of_prompts_names_its_failures_and_resumes(reground, server):
    server.modes["long"] = "cut"
    status, _, errors = plan_file(reground, server, "un café", "", "hopeless", "long", "a circle", "a circle")
    assert (status, planned()) == (1, ["un café", "a circle", "a circle"])
    for words in ('line 3: "hopeless" is left out', 'line 4: "long" is left out', "cut the reply off", "3 of 5 plans"):
        assert words in errors

    server.modes.clear()
    prompts = ["un café", "reworded", "long", "a circle", "a circle"]
    status, asked, errors = plan_file(reground, server, *prompts)
    assert (status, asked, planned()) == (0, ["reworded", "long"], prompts)
    assert "3 plans by good" in errors
    assert sorted(path.name for path in Path().iterdir()) == ["all.jsonl", "prompts.txt"]
    assert plan_file(reground, server, *prompts)[:2] == (2, [])


def test_an_interrupt_keeps_the_plans_and_a_changed_output_is_not_overwritten(reground, server, monkeypatch):
    def plan(planner, prompt, real=Planner.plan):
        if prompt == "two":
            raise KeyboardInterrupt
        return real(planner, prompt)

    with monkeypatch.context() as patch:
        patch.setattr(Planner, "plan", plan)
        assert (plan_file(reground, server, "one", "two")[0], planned()) == (130, ["one"])
        assert json.loads(reground("plan", "--prompts", "prompts.txt", *server.flags, "good")[1])["prompt"] == "one"
    Path("all.jsonl").write_text('{"prompt": "mine"}')
    assert (plan_file(reground, server, "one", "two")[:2], planned()) == ((2, []), ["mine"])
    assert plan_file(reground, server, "one", "two", flags=("-o", "all.jsonl", "--force"))[:2] == (0, ["two"])


def test_a_server_that_keeps_failing_ends_the_run(reground, server):
    server.modes = dict.fromkeys("acdef", "401")
    assert (plan_file(reground, server, *"abcdefg")[:2], planned()) == ((1, [*"abcde"]), ["b"])


def test_every_prompt_is_checked_before_the_first_is_paid_for(reground, server):
    status, asked, errors = plan_file(reground, server, "a circle", "a cat <lora:cats:1>")
    assert (status, asked, "prompts.txt, line 2" in errors) == (2, [], True)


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
