import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright
from studio_page import CHROMIUM, DESKTOP, OFFLINE, PATIENCE
from studio_server import ScriptedChat, serving


@pytest.fixture(scope="module")  # Playwright runs an event loop, which other modules must not meet
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(scope="module")
def shared_server(shapes, tmp_path_factory):
    history, chat = tmp_path_factory.mktemp("history"), ScriptedChat()
    with serving(shapes, history, chat) as address:
        yield SimpleNamespace(address=address, history=history, chat=chat)


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.chat.reset()
    for entry in shared_server.history.glob("0*"):
        shutil.rmtree(entry)


@pytest.fixture
def open_page(browser, server):
    """Its pages fail the test if a script fails, breaks the page's policy, or asks anything of another server."""
    faults = []

    def open_page(device=DESKTOP, beside=None, address=server.address):
        permissions = ["clipboard-read", "clipboard-write"]
        context = (
            beside.context if beside else stack.enter_context(browser.new_context(**device, permissions=permissions))
        )
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        page.goto(address)
        page.wait_for_selector("body.ready")
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


@pytest.fixture
def page(open_page):
    return open_page()
