"""`shop serve`: its login, and the real flows in Chromium against real workers."""

import re
import shutil
from email.message import EmailMessage

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import shop
from shop.admin.standalone import make_app
from tests.support.servers import free_port
from tests.support.site import wait_until

PASSWORD = "correct horse"


@pytest.fixture
def site(make_site, mailbox):
    site = make_site("sqlite", MAILER_DSN=f"smtp://{mailbox.address}")
    site.shop("admin", "create", "root", "--super", "--password-stdin", stdin=PASSWORD + "\n")
    return site


def try_login(client, password, query=""):
    token = re.search(r'name="csrf_token" value="(.+?)"', client.get("/admin/login").text)[1]
    return client.post(
        f"/admin/login{query}", data={"csrf_token": token, "username": "root", "password": password}
    )


def test_the_login_is_throttled_and_healthz_needs_none(site):
    client = make_app(site.runtime).test_client()
    assert client.get("/healthz").json == {"status": "ok"}
    assert (
        client.post("/admin/login", data={"username": "root", "password": PASSWORD}).status_code
        == 400
    )
    assert [try_login(client, "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert try_login(client, PASSWORD).status_code == 429
    assert PASSWORD not in str(site.sql("SELECT * FROM shop_admins"))


@pytest.mark.parametrize(("trusted", "scheme"), [("", "http"), ("127.0.0.1", "https")])
def test_only_a_trusted_proxy_is_believed_about_its_visitor(site, trusted, scheme):
    port = free_port()
    server = site.command("serve", "--port", str(port), SHOP_TRUSTED_PROXY=trusted)
    wait_until(lambda: "back office is at" in server.log)
    headers = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Proto": "https"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False
    ) as client:
        assert client.get("/admin").headers["Location"].startswith(f"{scheme}://")
        client.headers.pop("X-Forwarded-Proto")
        token = re.search(r'name="csrf_token" value="(.+?)"', client.get("/admin/login").text)[1]
        client.post(
            "/admin/login", data={"csrf_token": token, "username": "root", "password": "no"}
        )
    assert f"A login from {'203.0.113.9' if trusted else '127.0.0.1'} was refused" in server.log


def test_a_login_stays_on_this_site_and_ends_with_its_account(site):
    site.configure(DEFAULT_URI="https://shop.example")
    client = make_app(site.runtime).test_client()
    response = try_login(client, PASSWORD, "?next=//elsewhere.example")
    assert response.location == "/admin/" and "Secure" in response.headers["Set-Cookie"]
    assert client.get("/admin/export").status_code == 200

    site.shop("admin", "delete", "root")
    assert client.get("/admin/export").location.startswith("/admin/login")


@pytest.fixture
def page(site):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    server = site.python("-m", "shop", "serve", "--port", str(port := free_port()))
    site.worker()
    wait_until(lambda: "The back office is at" in server.log)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            base_url=f"http://127.0.0.1:{port}"
        )
        problems = []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console", lambda line: "Security Policy" in line.text and problems.append(line.text)
        )
        yield page
        assert problems == []


def log_in(page, name="root"):
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_failed_mail_is_replayed_and_arrives(site, page, mailbox):
    mailbox.answers = {"full@example.com": ["552 Mailbox full"]}
    message = EmailMessage()
    message["To"], message["Subject"] = "full@example.com", "Your order"
    shop.mail.send(message)
    wait_until(site.failed)
    log_in(page)

    expect(page.locator("#failed")).to_contain_text("552 Mailbox full")
    press(page, "Replay")
    expect(page.get_by_text("Jobs replayed: 1")).to_be_visible()
    assert wait_until(lambda: mailbox.recipients) == ["full@example.com"]


def test_a_file_is_matched_previewed_imported_and_exported(site, page):
    log_in(page)
    page.get_by_role("link", name="Imports").click()
    page.get_by_label("File", exact=True).set_input_files(
        site.file("new.csv", "ref;Libellé;stock\nA;Bowl;2\nB;Cup;many\n")
    )
    press(page, "Preview")
    page.get_by_label("title").select_option("Libellé")
    press(page, "Continue")
    press(page, "Confirm the import")
    expect(page.get_by_text("Imported", exact=True)).to_be_visible()
    expect(page.get_by_text('The stock "many" is not a number.')).to_be_visible()

    page.get_by_role("link", name="Exports").click()
    page.get_by_label("Products").check()
    press(page, "Export")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text("utf-8-sig").splitlines()[1:] == ["A,Bowl,,2,"]


def test_a_mailing_is_previewed_tested_launched_and_followed(site, page, mailbox):
    log_in(page)
    page.goto("/admin/mailings/new")
    page.get_by_label("Recipients").set_input_files(
        site.file("list.csv", "email,name\na@example.com,One\n")
    )
    page.get_by_label("Subject").fill("News for {{ name }}")
    page.get_by_label("Text").fill("Hello")
    press(page, "Preview")
    expect(page.get_by_role("heading", name="News for One")).to_be_visible()
    page.get_by_label("Send a test to").fill("staff@example.com")
    press(page, "Send a test")
    expect(page.get_by_text("250 Queued as 7")).to_be_visible()
    press(page, "Launch the mailing")

    expect(page.get_by_text("Done", exact=True)).to_be_visible()
    assert mailbox.recipients == ["a@example.com", "staff@example.com"]


def test_a_page_is_refused_to_an_account_without_its_right(site, page):
    site.shop(
        "admin", "create", "clerk", "--grant", "export:view", "--password-stdin", stdin=PASSWORD
    )
    log_in(page, "clerk")
    expect(page.get_by_role("heading", name="Exports", exact=True)).to_be_visible()
    assert page.goto("/admin/configuration/background-jobs").status == 403
