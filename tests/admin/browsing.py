"""What a person does in the back office, in Chromium."""

import threading
from contextlib import contextmanager

from playwright.sync_api import expect
from werkzeug.serving import make_server

import shop
from tests.support.jobs import work
from tests.support.servers import free_port
from tests.support.site import wait_until

PASSWORD = "correct horse"
JOBS = "/admin/configuration/background-jobs"


def serve(site, **settings):
    server = site.command("serve", "--port", str(port := free_port()), **settings)
    wait_until(lambda: "The back office is at" in server.log)
    return f"http://127.0.0.1:{port}"


@contextmanager
def serving(app, tls=None):
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def mounted(site):
    """In a host's app, with nothing set but where jobs wait."""
    site.configure(
        current_admin=lambda: shop.Admin(1, "root", is_super=True),
        MESSENGER_TRANSPORT_DSN=site.settings["MESSENGER_TRANSPORT_DSN"].partition("?")[0],
        MESSENGER_RETRY_DELAYS="",
    )
    return serving(site.app)


def fail_jobs(site, *keys):
    work.send_many((key, "refuse", "Déjà expédiée.") for key in keys)
    site.drain("--threads", "1")


def log_in(page, name="root"):
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def shows(page, text):
    expect(page.locator("body")).to_contain_text(text)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def preview_import(site, page, content):
    page.goto("/admin/import")
    page.get_by_label("Products").check()
    page.get_by_label("File", exact=True).set_input_files(site.file("new.csv", content))
    press(page, "Preview")
