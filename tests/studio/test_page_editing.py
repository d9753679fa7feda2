"""Editing the draft in Chromium: nothing is lost, and every step can be undone."""

import random

import pytest
from playwright.sync_api import expect
from studio_page import EXAMPLE, PHONE, boxes, button, draft, drag, draw, labels, point, setting, swipe

# The draft, and all that the page shows of it.
STATE = """async () => JSON.stringify([
    (await import("./store.js")).draft,
    [...document.querySelectorAll("#words :is(input, textarea), .phrase, #aspect, [name='settings.seed']")]
        .map(field => field.value),
    [...document.querySelectorAll("#regions .outline")].map(node => [node.textContent, ...["x0", "y0", "x1", "y1"].map(
        corner => node.style.getPropertyValue("--" + corner))]),
])"""


def test_random_edits_are_undone_and_redone_through_each_state(page):
    rng, keys = random.Random(19), page.keyboard

    def word():
        return "".join(rng.sample("abcdefgh", 3))

    def pick():
        page.locator("#canvas").focus()
        for _ in range(rng.randint(1, 2)):
            keys.press("]")
        return page.locator("#box-list .selected")

    def drag_part(selector):
        area = page.locator(selector).bounding_box()
        x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + rng.choice([-30, 25]), y + rng.choice([-20, 35]), steps=2)
        page.mouse.up()

    def sketch():
        x, y = rng.uniform(0.05, 0.6), rng.uniform(0.05, 0.6)
        page.get_by_label("Box", exact=True).check()
        draw(page, word(), (x, y, x + 0.3, y + 0.3))

    def paint():
        masks = page.locator("#regions .mask:not([hidden])").count()
        pick()
        keys.press("b")
        drag(page, rng.uniform(0.2, 0.8), 0.3, 0.5, rng.uniform(0.4, 0.8))
        expect(page.locator(".stroke")).to_have_count(0)
        keys.press("v")
        assert page.locator("#regions .mask:not([hidden])").count() >= max(masks, 1)

    def press(*names):
        pick()
        for name in names:
            keys.press(name)

    def retype(field, text):
        field.click()
        keys.press("Control+a")
        keys.type(text)
        expect(field).to_have_value(text)

    edits = [
        sketch,
        paint,
        lambda: (pick(), drag_part("#handles")),
        lambda: (pick(), drag_part('#handles [data-edges="se"]')),
        lambda: press(*[rng.choice(["ArrowLeft", "ArrowDown"])] * 2),
        lambda: press("Shift+ArrowLeft", "Shift+ArrowUp"),
        lambda: press("d"),
        lambda: press("Delete"),
        lambda: press("n", *word(), "Enter"),
        lambda: press("Enter", *word(), "Enter"),
        lambda: retype(pick().locator("input"), word()),
        lambda: (pick(), retype(page.get_by_label("Layer"), str(rng.randint(1, 99)))),
        lambda: retype(page.locator("#prompt"), word()),
        lambda: retype(page.locator('[name="settings.seed"]'), str(rng.randrange(1000))),
        lambda: page.get_by_label("Aspect ratio").select_option(rng.choice(["4:3", "3:4", "3:2"])),
    ]
    states = [page.evaluate(STATE)]
    for edit in rng.sample(edits * 2, 2 * len(edits)):
        edit()
        if (state := page.evaluate(STATE)) != states[-1]:
            states.append(state)
    assert len(states) > 25
    for state in reversed(states[:-1]):
        keys.press("Control+z")
        assert page.evaluate(STATE) == state
    expect(button(page, "Undo")).to_be_disabled()
    for state in states[1:]:
        keys.press("Control+Shift+z")
        assert page.evaluate(STATE) == state


def test_edits_in_a_row_on_one_thing_are_separate_steps(page):
    def undo():
        page.keyboard.press("Control+z")
        return draft(page)

    draw(page, "ring", (0.7, 0.6, 0.95, 0.9))
    for key in ("d", "Enter", "x", "Enter", "ArrowLeft", "Shift+ArrowUp"):
        page.keyboard.press(key)
    assert undo()["regions"][4]["box"] == pytest.approx([0.74, 0.65, 0.99, 0.95], abs=0.005)
    assert undo()["regions"][4]["phrase"] == "x"
    assert undo()["regions"][4]["phrase"] == "ring"

    prompt = page.locator("#prompt")
    prompt.click()
    for text in ("one", "two"):
        page.keyboard.press("Control+a")
        page.keyboard.type(text)
    undo()
    expect(prompt).to_have_value("one")
    before = boxes(page)
    drag(page, 0.2, 0.3, 0.3, 0.3)
    assert boxes(page) != before
    assert (undo()["prompt"], boxes(page)) == ("one", before)


def test_escape_cancels_a_drag_or_a_label_and_delete_ends_a_drag(page):
    before = draft(page)
    for start in ((0.2, 0.3), (0.9, 0.9)):
        drag(page, *start, 0.7, 0.7, release=False)
        page.keyboard.press("Escape")
        page.mouse.up()
    page.mouse.dblclick(*point(page, 0.2, 0.3))
    page.keyboard.type("green")
    assert labels(page)[0] == "green"
    for key in ("Escape", "n", "x", "Escape"):
        page.keyboard.press(key)
    assert draft(page) == before
    expect(button(page, "Undo")).to_be_disabled()

    drag(page, 0.2, 0.3, 0.3, 0.3, release=False)
    page.keyboard.press("Delete")
    page.mouse.move(*point(page, 0.5, 0.6))
    page.mouse.up()
    assert draft(page)["regions"] == before["regions"][1:]


def test_the_list_keeps_its_rows_in_place_and_the_focus_in_it(page):
    before = boxes(page)
    page.get_by_label("Box 1", exact=True).click()
    page.get_by_label("Box 2", exact=True).dblclick(position={"x": 15, "y": 10})
    page.keyboard.type("green")
    page.get_by_label("Left").fill("")
    assert (labels(page)[1], boxes(page)) == ("green square", before)
    page.get_by_label("Delete box 1").dblclick()
    assert labels(page) == ["green square", "yellow triangle"]
    expect(page.get_by_label("Delete box 1")).to_be_focused()
    button(page, "Clear").click()
    assert (labels(page), draft(page)["prompt"]) == ([], "")


def test_a_box_starts_inside_another_and_its_label_stays_on_the_canvas(page):
    page.keyboard.down("Shift")
    drag(page, 0.85, 0.3, 0.99, 0.4)
    page.keyboard.up("Shift")
    page.keyboard.type("a very long label indeed")
    assert boxes(page)[1:] == [
        (0.58, 0.2, 0.9, 0.52),
        (0.26, 0.58, 0.66, 0.94),
        pytest.approx((0.85, 0.3, 0.99, 0.4), abs=0.005),
    ]
    tag = page.locator("#regions .tag span").last
    assert tag.evaluate("tag => tag.scrollWidth <= tag.clientWidth")
    assert tag.bounding_box()["x"] + tag.bounding_box()["width"] <= point(page, 1, 0)[0] + 1


def test_a_finger_draws_scrolls_and_labels_the_new_box(open_page):
    page = open_page(PHONE)
    page.locator("#layout").evaluate("layout => layout.scrollIntoView()")
    before, scrolled = boxes(page), page.evaluate("scrollY")
    swipe(page, 0.7, 0.6, 0.95, 0.9)
    page.touchscreen.tap(*point(page, 0.2, 0.3))
    swipe(page, 0.52, 0.5, 0.55, 0.1)
    page.keyboard.type("ring")
    assert (labels(page), boxes(page)[:3]) == ([*EXAMPLE, "ring"], before)
    page.wait_for_function("before => scrollY > before", arg=scrolled)
    page.reload()
    expect(page.get_by_label("Box 4", exact=True)).to_have_value("ring")


def test_tabs_share_the_newest_draft(page, open_page):
    newer = open_page(beside=page)
    newer.locator("#prompt").fill("a ring at night")
    expect(page.locator("#prompt")).to_have_value("a ring at night")
    page.mouse.click(*point(page, 0.2, 0.3))
    newer.reload()
    expect(newer.locator("#prompt")).to_have_value("a ring at night")


def test_a_draft_of_the_first_release_opens(page):
    old = {"prompt": "a ring (red)", "negative_prompt": "", "canvas": [1200, 900], "settings": {"steps": "7"}}
    old |= {"regions": [{"phrase": "ring", "box": [0.1, 0.2, 0.5, 0.6]}], "against": {}, "compare": "", "count": 1}
    store = """draft => new Promise(done => indexedDB.open("reground").onsuccess = ({target}) =>
        target.result.transaction("drafts", "readwrite").objectStore("drafts")
            .put(draft, "shapes").onsuccess = () => done())"""
    page.evaluate(store, old)
    page.reload()
    expect(page.locator("#prompt")).to_have_value(r"a ring \(red\)")
    expect(setting(page, "steps")).to_have_value("7")
    assert (boxes(page), page.get_by_label("Aspect ratio").input_value()) == ([(0.1, 0.2, 0.5, 0.6)], "4:3")


def test_edits_made_while_the_language_model_answers_stay(page, server):
    server.chat.answering.clear()
    server.chat.operations += [{"op": "remove", "region": 2}, {"op": "remove", "region": 3}]
    page.locator("#chat-text").fill("move the circle right and remove the rest")
    page.keyboard.press("Enter")
    expect(page.locator("#asking")).to_be_visible()
    page.get_by_label("Box 1", exact=True).fill("green circle")
    page.get_by_label("Box 3", exact=True).fill("purple triangle")
    draw(page, "ring", (0.7, 0.6, 0.95, 0.9))
    page.locator("#prompt").fill("mine")
    page.locator("#chat-text").fill("and next")
    server.chat.answering.set()
    expect(page.locator("#asking")).to_be_hidden()
    assert (labels(page), draft(page)["prompt"]) == (["green circle", "purple triangle", "ring"], "mine")
    assert boxes(page)[0][0] > 0.5
    expect(page.locator("#chat-text")).to_have_value("and next")


def test_a_described_prompt_fills_the_canvas_unless_the_answer_is_empty(page, server):
    page.locator("#prompt").fill("a green ring on snow")
    page.locator("#describe").click()
    expect(page.locator("#box-list li")).to_have_count(1)
    server.chat.layout = '{"objects": []}'
    page.locator("#prompt").fill("snow")
    page.locator("#describe").click()
    expect(page.locator("#prompt + #problem")).to_contain_text("no objects")
    assert labels(page) == ["green ring"]
