"""`shop serve`: its login and its sessions."""

import re

import httpx
import pytest

from shop.admin.standalone import make_app
from tests.admin.browsing import PASSWORD
from tests.support.servers import free_port
from tests.support.site import wait_until


@pytest.fixture
def site(office):
    return office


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


@pytest.mark.parametrize(("trusted", "scheme"), [("", "https"), ("192.0.2.1", "http")])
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
    assert f"A login from {'127.0.0.1' if trusted else '203.0.113.9'} was refused" in server.log


def test_a_login_stays_on_this_site_and_ends_with_its_account(site):
    site.configure(DEFAULT_URI="https://shop.example")
    client = make_app(site.runtime).test_client()
    response = try_login(client, PASSWORD, "?next=//elsewhere.example")
    assert response.location == "/admin/" and "Secure" in response.headers["Set-Cookie"]
    assert client.get("/admin/export").status_code == 200

    site.shop("admin", "delete", "root")
    assert client.get("/admin/export").location.startswith("/admin/login")


def test_a_cookie_is_refused_after_its_logout(site):
    client = make_app(site.runtime).test_client()
    try_login(client, PASSWORD)
    cookie = client.get_cookie("shop_admin") or client.get_cookie("session")
    token = re.search(r'name="csrf_token" value="(.+?)"', client.get("/admin/export").text)[1]
    client.post("/admin/logout", data={"csrf_token": token})

    client.set_cookie(cookie.key, cookie.value)
    assert client.get("/admin/export").location.startswith("/admin/login")


def test_a_logout_with_no_token_is_refused(site):
    client = make_app(site.runtime).test_client()
    try_login(client, PASSWORD)

    assert client.post("/admin/logout").status_code == 400
    assert client.get("/admin/export").status_code == 200
