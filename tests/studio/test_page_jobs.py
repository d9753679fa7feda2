"""Making images in Chromium: jobs, the history, exports, files, and work on a result."""

import json
import shlex
import shutil
import threading
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect
from studio_page import (
    boxes,
    button,
    copied,
    downloaded,
    draft,
    drag,
    draw,
    drop,
    generate,
    labels,
    point,
    setting,
    shown_image,
    wait_for_entries,
)
from studio_server import serving
from support import DATA, levels_apart

from reground import Result
from reground.formats.images import read_record
from reground.shapes.world import Figure, Picture, render
from reground.spec import rasters
from reground.spec.boxes import iou
from reground.verification.shapes import detect


def figures(path):
    return {found.label: found.box for found in detect(Image.open(path))}


def test_two_drawn_boxes_hold_their_shapes_in_the_downloaded_image(page, tmp_path):
    wanted = {"green triangle": (0.1, 0.5, 0.5, 0.9), "purple ring": (0.55, 0.05, 0.95, 0.45)}
    button(page, "Clear").click()
    page.locator("#prompt").fill("a green triangle and a purple ring on sand")
    for phrase, box in wanted.items():
        draw(page, phrase, box)
    setting(page, "seed").fill("0")
    button(page, "Generate").dblclick()
    wait_for_entries(page, 1)
    expect(button(page, "Generate")).to_be_focused()
    expect(page.locator(".mark.found")).to_have_count(2)
    found = figures(shown_image(page, tmp_path))
    assert found.keys() == wanted.keys()
    assert min(iou(box, wanted[label]) for label, box in found.items()) > 0.7
    page.get_by_label("Show boxes").uncheck()
    expect(page.locator(".mark").first).to_be_hidden()

    page.get_by_label("Box 2", exact=True).fill("red ring")
    page.keyboard.press("Control+z")
    assert labels(page) == list(wanted)


def test_each_export_gives_the_picture_on_screen_in_either_column(page, tmp_path, reground):
    def made_by(*arguments):
        status, _, errors = reground(*arguments, "--device", "cpu", "--force")
        assert status in (0, 3), errors
        return Image.open("out.png")

    setting(page, "steps").fill("3")
    page.get_by_label("Compare").select_option("other")
    setting(page, "gamma", "against").fill("0")
    generate(page)
    pngs = [shown_image(page, tmp_path, column) for column in (0, 1)]
    first, second = map(Image.open, pngs)
    assert pngs[0] != pngs[1]
    assert levels_apart(first, second) > 50
    assert levels_apart(made_by("generate", "--scene", pngs[1]), second) <= 1
    for save, copy, shown in [
        (button(page, "Save scene"), button(page, "Copy command"), first),
        (button(page, "Scene").last, button(page, "Command").last, second),
    ]:
        assert levels_apart(made_by("generate", "--scene", downloaded(page, tmp_path, save)), shown) <= 1
        assert levels_apart(made_by(*shlex.split(copied(page, copy))[1:]), shown) <= 1


def test_a_brush_layer_and_weight_reach_the_image_and_the_command(page, tmp_path, reground):
    button(page, "Clear").click()
    page.get_by_label("Brush", exact=True).check()
    drag(page, 0.2, 0.2, 0.6, 0.6)
    expect(page.locator("#label-editor")).to_be_focused()
    page.keyboard.type("red circle\n")
    page.get_by_label("Rub out").check()
    drag(page, 0.3, 0.5, 0.5, 0.3)
    expect(page.locator(".stroke")).to_have_count(0)
    page.get_by_label("Select", exact=True).check()
    drag(page, 0.3, 0.3, 0.5, 0.3)
    page.get_by_label("Layer").fill("2")
    page.get_by_label("Weight").fill("1.5")
    setting(page, "steps").fill("2")
    generate(page)
    [region] = read_record(png := shown_image(page, tmp_path)).scene.regions
    mask = rasters.decode(region.mask).resize((100, 100))
    assert [bool(mask.getpixel(at)) for at in [(20, 20), (45, 25), (60, 40), (75, 55)]] == [False, True, False, True]
    assert (region.layer, region.weight) == (2, 1.5)
    with page.expect_download() as download:
        command = copied(page, button(page, "Command"))
    download.value.save_as(download.value.suggested_filename)
    assert reground(*shlex.split(command)[1:], "--device", "cpu")[0] in (0, 3)
    assert levels_apart(Image.open("out.png"), Image.open(png)) <= 1


def test_a_job_outlives_a_reload_and_a_network_cut_and_is_cancelled_while_finishing(page, monkeypatch):
    may_save, save = threading.Event(), Result.save
    monkeypatch.setattr(Result, "save", lambda *arguments: may_save.wait(120) and save(*arguments))
    setting(page, "steps").fill("2")
    try:
        button(page, "Generate").click()
        expect(page.locator("#status")).to_have_text("Finishing")
        page.reload()
        button(page, "Cancel").click()
        expect(page.locator("#toast")).to_have_text("Cancelled")
        button(page, "Generate").click()
        expect(page.locator("#status")).to_have_text("Waiting for its turn")
        page.context.set_offline(True)
        expect(page.locator("#status")).to_contain_text("Trying again")
    finally:
        may_save.set()
    page.context.set_offline(False)
    wait_for_entries(page, 1)


def test_a_slow_language_model_blocks_nothing_and_can_be_stopped(page, server):
    server.chat.answering.clear()
    before = labels(page)
    page.locator("#describe").click()
    setting(page, "steps").fill("2")
    generate(page)
    assert server.chat.asked.wait(30)
    button(page, "Stop").click()
    expect(page.locator("#asking")).to_be_hidden()
    assert (server.chat.stopped.wait(30), labels(page)) == (True, before)


def test_a_download_is_announced_shows_progress_and_can_be_stopped(open_page, shapes, tmp_path, monkeypatch):
    started, stopped, notices = threading.Event(), threading.Event(), []

    def fetch(on_progress):
        started.set()
        try:
            while not stopped.wait(0.05):
                on_progress(10**9)
        finally:
            stopped.set()

    download = SimpleNamespace(model="team/llm", size=3 * 10**9, fetch=fetch)
    monkeypatch.setattr("reground.studio.planning.pending_download", lambda _: download)
    with serving(shapes, tmp_path, local_llm="team/llm") as address:
        page = open_page(address=address)
        page.on(
            "dialog",
            lambda notice: (notices.append(notice.message), notice.accept() if notices[1:] else notice.dismiss()),
        )
        with page.expect_event("dialog"):
            page.locator("#describe").click()
        expect(page.locator("#asking")).to_be_hidden()
        assert ("team/llm" in notices[0], "3.0 GB" in notices[0], started.is_set()) == (True, True, False)
        page.locator("#describe").click()
        expect(page.locator("#asking")).to_contain_text("1.0 GB of 3.0 GB")
        button(page, "Stop").click()
        assert stopped.wait(30)


def test_an_entry_restores_all_after_a_reload(page):
    page.get_by_label("Aspect ratio").select_option("3:2")
    page.get_by_label("Compare").select_option("gligen")
    setting(page, "seed").fill("4000000000")
    setting(page, "steps").fill("2")
    first = boxes(page)
    generate(page)
    expect(page.locator("figcaption strong").first).to_contain_text("ReGround (parallel)")
    expect(page.locator("figcaption strong").last).to_have_text("GLIGEN (sequential), gamma 1")
    button(page, "Clear").click()
    page.get_by_label("Compare").select_option("")
    page.reload()
    page.locator("#entries .restore").click()
    expect(page.get_by_label("Compare")).to_have_value("gligen")
    expect(setting(page, "seed")).to_have_value("4000000000")
    assert (boxes(page), page.get_by_label("Aspect ratio").input_value()) == (first, "3:2")


def test_older_entries_are_listed_once_and_a_deleted_one_leaves_the_screen(server, open_page):
    [sample] = (DATA / "stored/studio-1").iterdir()
    for id in (f"{number:026x}" for number in range(45)):
        entry = shutil.copytree(sample, server.history / id) / "entry.json"
        entry.write_text(entry.read_text().replace(sample.name, id))
    page = open_page()
    button(page, "Older").dblclick()
    expect(button(page, "Older")).to_be_hidden()
    page.on("dialog", lambda question: question.accept())
    page.get_by_label("Delete entry").first.click()
    expect(page.locator("#entries li")).to_have_count(44)
    expect(page.locator("#pictures img")).to_have_attribute("src", f"api/history/{43:026x}/0.png")
    expect(page.locator("#entries .restore").first).to_be_focused()


def test_a_photo_on_a_fresh_page_gets_only_the_users_box(page, tmp_path):
    render(Picture((), "water"), (300, 200)).save(tmp_path / "photo.jpg")
    drop(page, tmp_path / "photo.jpg")
    page.wait_for_function("() => Math.abs(canvas.clientWidth / canvas.clientHeight - 1.5) < 0.01")
    draw(page, "red circle", (0.1, 0.2, 0.45, 0.75))
    setting(page, "seed").fill("0")
    generate(page)
    made = shown_image(page, tmp_path)
    assert (Image.open(made).size, list(figures(made))) == ((300, 200), ["red circle"])


def test_the_image_has_the_shape_on_the_canvas(page, tmp_path):
    def size_made():
        generate(page)
        width, height = Image.open(shown_image(page, tmp_path)).size
        canvas = page.locator("#canvas").bounding_box()
        assert width / height == pytest.approx(canvas["width"] / canvas["height"], abs=0.15)  # sides are rounded
        return width, height

    setting(page, "steps").fill("2")
    setting(page, "width").fill("192")
    assert size_made() == (192, 192)
    page.get_by_label("Compare").select_option("gligen")
    page.get_by_label("Images").fill("3")
    drop(page, shown_image(page, tmp_path))
    assert (draft(page)["compare"], draft(page)["count"]) == ("", 1)
    (tmp_path / "wide.json").write_text(json.dumps({"prompt": "a ring", "canvas": [1600, 900]}))
    drop(page, tmp_path / "wide.json")
    assert size_made()[1] == 96


def test_a_region_of_a_result_is_redrawn_moved_and_erased_and_the_result_enlarged(page, tmp_path):
    def after(control):
        generate(page, button(page, control))
        return Image.open(path := shown_image(page, tmp_path)), figures(path)

    # Each edit takes a new seed, which is pinned here.
    page.route("**/api/jobs", lambda route: route.continue_(post_data=seeded(route.request.post_data_json)))
    first, _ = after("Generate")
    page.mouse.click(*point(page, 0.25, 0.3, ".frame"))
    redrawn, found = after("Redraw")
    circle, right = (0, 0, 64, 64), (72, 0, 128, 128)
    assert (len(found), levels_apart(first.crop(right), redrawn.crop(right))) == (3, 0)
    assert levels_apart(first.crop(circle), redrawn.crop(circle)) > 0

    page.mouse.click(*point(page, 0.45, 0.8, ".frame"))
    assert after("Erase")[1].keys() == {"red circle", "blue square"}
    drag(page, 0.25, 0.3, 0.25, 0.75, ".frame")
    _, found = after("Move here")
    assert (len(found), iou(found["red circle"], (0.08, 0.57, 0.44, 0.93)) > 0.6) == (2, True)
    enlarged, _ = after("Enlarge")
    assert enlarged.size == (256, 256)

    button(page, "Use as source").click()
    expect(page.locator("#canvas")).to_be_focused()
    assert [region["action"] for region in draft(page)["regions"]] == ["keep", "keep"]


def seeded(request):
    return json.dumps(
        request | {"settings": {"seed": len(json.dumps(request["scene"]["regions"]))} | request["settings"]}
    )


def test_an_extra_object_is_shown_and_erased(page, tmp_path):
    render(Picture((Figure("circle", "red", (0.6, 0.6, 0.9, 0.9)),), "snow"), (128, 128)).save(tmp_path / "photo.png")
    drop(page, tmp_path / "photo.png")
    page.route("**/api/jobs", lambda route: route.continue_(post_data=seeded(route.request.post_data_json)))
    draw(page, "red circle", (0.1, 0.1, 0.4, 0.4))
    generate(page)
    expect(page.locator(".mark.extra")).to_have_count(1)
    generate(page, button(page, "Erase the extra red circle"))
    expect(page.locator(".mark.extra")).to_have_count(0)
    [left] = detect(Image.open(shown_image(page, tmp_path)))
    assert iou(left.box, (0.1, 0.1, 0.4, 0.4)) > 0.6
