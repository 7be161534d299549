"""What a person does in the back office, in Chromium."""

from playwright.sync_api import expect

from tests.support.servers import free_port
from tests.support.site import wait_until

PASSWORD = "correct horse"
JOBS = "/admin/configuration/background-jobs"


def serve(site, **settings):
    server = site.command("serve", "--port", str(port := free_port()), **settings)
    wait_until(lambda: "The back office is at" in server.log)
    return f"http://127.0.0.1:{port}"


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
