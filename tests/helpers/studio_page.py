"""What a user does on the studio's page, through Playwright."""

import base64
import shutil

from playwright.sync_api import expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--no-pings"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
DESKTOP = {"viewport": {"width": 1360, "height": 820}}
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
PATIENCE = 120_000  # milliseconds, for a loaded machine
EXAMPLE = ["red circle", "blue square", "yellow triangle"]

expect.set_options(timeout=PATIENCE)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def point(page, x, y, frame="#canvas"):
    area = page.locator(frame).first.bounding_box()
    return area["x"] + x * area["width"], area["y"] + y * area["height"]


def drag(page, x0, y0, x1, y1, frame="#canvas", release=True):
    page.mouse.move(*point(page, x0, y0, frame))
    page.mouse.down()
    page.mouse.move(*point(page, x1, y1, frame), steps=2)
    if release:
        page.mouse.up()


def swipe(page, x0, y0, x1, y1):
    """A finger's drag, which the browser may take for a scroll."""
    (x0, y0), (x1, y1), session = point(page, x0, y0), point(page, x1, y1), page.context.new_cdp_session(page)
    for step in range(7):
        touch = {"x": x0 + (x1 - x0) * step / 6, "y": y0 + (y1 - y0) * step / 6}
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": [touch]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def draw(page, phrase, box):
    drag(page, *box)
    page.keyboard.type(phrase)
    page.keyboard.press("Enter")


def draft(page):
    return page.evaluate("async () => JSON.parse(JSON.stringify((await import('./store.js')).draft))")


def boxes(page):
    return [tuple(region["box"]) for region in draft(page)["regions"]]


def labels(page):
    return page.locator("#box-list input").evaluate_all("inputs => inputs.map(input => input.value)")


def setting(page, name, key="settings"):
    page.locator(f"#{key} details").evaluate("details => details.open = true")
    return page.locator(f'[name="{key}.{name}"]')


def wait_for_entries(page, count):
    expect(page.locator(f"#entries li:nth-child({count}), #problem").first).to_be_visible()
    assert (page.locator("#problem").all_inner_texts(), page.locator("#entries li").count()) == ([], count)
    expect(page.locator("#working")).to_be_hidden()


def generate(page, control=None):
    """Presses Generate, or another control that starts a job, and waits for the result."""
    count = page.locator("#entries li").count()
    (control or button(page, "Generate")).click()
    wait_for_entries(page, count + 1)


def downloaded(page, folder, control):
    with page.expect_download() as download:
        control.click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def shown_image(page, folder, number=0):
    return downloaded(page, folder, page.get_by_role("link", name="Download").nth(number))


def copied(page, control):
    page.locator("#toast").evaluate("toast => toast.textContent = ''")
    control.click()
    expect(page.locator("#toast")).to_contain_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def drop(page, path):
    carry = """([name, text]) => {
        const carried = new DataTransfer();
        carried.items.add(new File([Uint8Array.from(atob(text), letter => letter.charCodeAt())], name));
        return carried;
    }"""
    carried = page.evaluate_handle(carry, [path.name, base64.b64encode(path.read_bytes()).decode()])
    page.dispatch_event("body", "drop", {"dataTransfer": carried})
    expect(page.locator("#toast")).not_to_contain_text("Opening")
