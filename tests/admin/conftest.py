import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.admin.browsing import PASSWORD


@pytest.fixture
def office(make_site, mailbox):
    site = make_site("sqlite", MAILER_DSN=f"smtp://{mailbox.address}")
    site.shop("admin", "create", "root", "--super", "--password-stdin", stdin=PASSWORD + "\n")
    return site


@pytest.fixture(scope="module")
def browser():
    """Not for the session, as Playwright's event loop would be in the way of other tests."""
    # The first is the same engine with no window, and takes far less of the processor.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """A page's `questions` are those that it has asked. Each was answered with yes."""
    problems = []

    def open_at(address, **options):
        page = browser.new_page(base_url=address, ignore_https_errors=True, **options)
        page.questions = []
        page.on("dialog", lambda dialog: (page.questions.append(dialog.message), dialog.accept()))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        return page

    yield open_at
    for context in browser.contexts:
        context.close()
    assert problems == []
