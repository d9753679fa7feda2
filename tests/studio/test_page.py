"""The editor in a real Chromium."""

import json
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from studio_server import serving

from reground import read_scenes
from reground.formats.png import read_record
from reground.shapes.world import Picture, render
from reground.spec.boxes import iou
from reground.verification.shapes import detect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def page(browser, shapes, tmp_path):
    """It fails the test if a script fails, breaks the page's policy, or asks anything of another server."""
    options = {"viewport": {"width": 1360, "height": 820}, "permissions": ["clipboard-read", "clipboard-write"]}
    with serving(shapes, tmp_path / "history") as address, browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        page.goto(address)
        page.wait_for_selector("body.ready")
        yield page
    assert faults == []


def drag(page, x0, y0, x1, y1):
    frame = page.locator("#canvas").bounding_box()
    page.mouse.move(frame["x"] + x0 * frame["width"], frame["y"] + y0 * frame["height"])
    page.mouse.down()
    page.mouse.move(frame["x"] + x1 * frame["width"], frame["y"] + y1 * frame["height"], steps=5)
    page.mouse.up()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def draw(page, phrase, box):
    drag(page, *box)
    page.keyboard.type(phrase)
    page.keyboard.press("Enter")


def clear(page):
    for _ in range(3):
        page.get_by_label("Delete box 1").click()


def downloaded(page, tmp_path, name):
    with page.expect_download() as download:
        page.get_by_text(name, exact=True).first.click()
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    return path


def saved_scene(page, tmp_path):
    return read_scenes(downloaded(page, tmp_path, "Save scene"))[0]


def setting(page, name, key="settings"):
    page.locator(f"#{key} details").evaluate("details => details.open = true")
    return page.locator(f'[name="{key}.{name}"]')


def generate(page, pictures=1, entries=1):
    page.get_by_role("button", name="Generate").click()
    expect(page.locator("#entries li")).to_have_count(entries)
    expect(page.locator("#pictures img")).to_have_count(pictures)


def test_two_drawn_boxes_hold_their_shapes_in_the_downloaded_image(page, tmp_path):
    wanted = {"green triangle": (0.1, 0.5, 0.5, 0.9), "purple ring": (0.55, 0.05, 0.95, 0.45)}
    clear(page)
    page.get_by_label("Prompt", exact=True).fill("a green triangle and a purple ring on sand")
    for phrase, box in wanted.items():
        draw(page, phrase, box)
    setting(page, "seed").fill("0")
    generate(page)
    expect(page.locator(".mark.found")).to_have_count(2)
    found = detect(Image.open(downloaded(page, tmp_path, "Download")))
    assert sorted(hit.label for hit in found) == list(wanted)
    assert min(iou(hit.box, wanted[hit.label]) for hit in found) > 0.7
    page.get_by_label("Show boxes").uncheck()
    expect(page.locator(".mark").first).to_be_hidden()


def test_moving_resizing_and_the_keyboard_can_all_be_undone(page, tmp_path):
    states = [saved_scene(page, tmp_path)]

    def note(expected_first_box=None):
        states.append(saved_scene(page, tmp_path))
        assert expected_first_box is None or states[-1].boxes[0] == pytest.approx(expected_first_box, abs=0.006)
        page.locator("#canvas").focus()

    drag(page, 0.2, 0.3, 0.25, 0.0)
    note((0.13, 0, 0.49, 0.36))
    drag(page, 0.49, 0.36, 0.4, 0.5)
    note((0.13, 0, 0.4, 0.5))
    for key in ("ArrowDown", "ArrowDown", "Shift+ArrowRight"):
        page.keyboard.press(key)
    note((0.13, 0.02, 0.41, 0.52))
    page.keyboard.press("d")
    note()
    page.keyboard.press("]")
    page.keyboard.press("Delete")
    note(states[0].boxes[1])
    assert [region.phrase for region in states[-1].regions] == ["blue square", "yellow triangle", "red circle"]
    for state in reversed(states[:-1]):
        page.keyboard.press("Control+z")
        assert saved_scene(page, tmp_path) == state
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    page.get_by_role("button", name="Redo").click()
    assert saved_scene(page, tmp_path) == states[1]


def test_a_running_job_shows_a_preview_outlives_a_reload_and_can_be_cancelled(page):
    setting(page, "steps").fill("150")
    setting(page, "width").fill("256")
    page.get_by_label("Images").fill("8")
    page.get_by_role("button", name="Generate").click()
    expect(page.locator("#preview")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#toast")).to_have_text("Cancelled")
    page.get_by_role("button", name="Reset").click()
    page.get_by_label("Images").fill("1")
    generate(page)


def test_the_draft_and_the_history_outlive_a_reload_and_an_entry_restores_all(page, tmp_path):
    page.get_by_label("Aspect ratio").select_option("3:2")
    page.get_by_label("Compare").select_option("gligen")
    setting(page, "seed").fill(str(2**60 + 1))
    setting(page, "steps").fill("5")
    first = saved_scene(page, tmp_path)
    generate(page, pictures=2)
    expect(page.locator("figcaption strong")).to_have_text(
        ["ReGround (parallel), gamma 1", "GLIGEN (sequential), gamma 1"]
    )
    page.get_by_label("Compare").select_option("other")
    setting(page, "gamma", "against").fill("0")
    page.get_by_label("Prompt", exact=True).fill("a ring at night")
    generate(page, pictures=2, entries=2)
    page.reload()
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("a ring at night")
    expect(page.locator("figcaption strong").last).to_contain_text("gamma 0")
    page.locator("#entries .restore").last.click()
    expect(page.get_by_label("Compare")).to_have_value("gligen")
    expect(setting(page, "seed")).to_have_value(str(2**60 + 1))
    assert saved_scene(page, tmp_path) == first


def test_errors_appear_beside_their_cause_and_text_stays_text(page):
    def problem_after_generating(place):
        page.get_by_role("button", name="Generate").click()
        return page.locator(f'.problem[data-place="{place}"]')

    page.get_by_label("Box 2", exact=True).click()
    page.get_by_label("Box 2 right").fill("0.1")
    expect(problem_after_generating("regions.1")).to_contain_text("The box is reversed")
    page.get_by_role("button", name="Undo").click()
    page.get_by_label("Box 3", exact=True).fill("<img src=x onerror=alert(1)>")
    expect(problem_after_generating("regions.2")).to_contain_text("<img src=x onerror=alert(1)>")
    assert page.locator("#box-list img").count() == 0
    setting(page, "gamma").fill("2")
    expect(problem_after_generating("settings")).to_contain_text("gamma")


def test_the_planner_fills_the_canvas_and_the_chat_line_edits_it(page, tmp_path):
    page.get_by_label("Prompt", exact=True).fill("a green ring on snow")
    page.locator("#describe").click()
    expect(page.locator("#box-list li")).to_have_count(1)
    assert saved_scene(page, tmp_path).boxes[0][0] < 0.1
    page.locator("#chat-text").fill("move the ring right")
    page.keyboard.press("Enter")
    expect(page.locator("#chat-text")).to_have_value("")
    assert saved_scene(page, tmp_path).boxes[0][0] > 0.5


def test_files_are_dropped_in_and_the_command_is_copied(page, tmp_path):
    render(Picture((), "water"), (300, 200)).save(tmp_path / "photo.jpg")
    make_drop = """bytes => {
        const drop = new DataTransfer();
        drop.items.add(new File([new Uint8Array(bytes)], "photo.jpg"));
        return drop;
    }"""
    page.dispatch_event(
        "body", "drop", {"dataTransfer": page.evaluate_handle(make_drop, list((tmp_path / "photo.jpg").read_bytes()))}
    )
    expect(page.get_by_role("button", name="Remove photo")).to_be_visible()
    generate(page)
    made = downloaded(page, tmp_path, "Download")
    assert Image.open(made).size == (300, 200)

    (tmp_path / "scene.json").write_text(json.dumps({"prompt": "a ring", "seed": 9}))
    page.set_input_files("#file", tmp_path / "scene.json")
    expect(page.locator("#box-list li")).to_have_count(0)
    page.get_by_role("button", name="Copy command").click()
    expect(page.locator("#toast")).to_have_text("Copied")
    assert (
        page.evaluate("navigator.clipboard.readText()") == "reground generate 'a ring' --verify --seed 9 --model shapes"
    )

    page.set_input_files("#file", made)
    expect(setting(page, "seed")).to_have_value(str(read_record(made).settings.seed))
    assert saved_scene(page, tmp_path).boxes == read_record(made).scene.boxes
