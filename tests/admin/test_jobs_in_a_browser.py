"""The pages of jobs, in Chromium: on their own, in a host's app, and behind a TLS proxy."""

import socket

import pytest
from playwright.sync_api import expect
from werkzeug.middleware.http_proxy import ProxyMiddleware

from tests.admin.browsing import (
    JOBS,
    PASSWORD,
    fail_jobs,
    follow,
    log_in,
    mounted,
    press,
    search,
    serve,
    serving,
    shows,
)
from tests.support import steered
from tests.support.jobs import SECRET, work
from tests.support.servers import DATABASES

# Radio buttons are reached with the arrow keys.
CONTROLS = """new Set([...document.querySelectorAll(
    "a, button, select, textarea, summary, input:not([type=radio])"
)].filter(each => each.checkVisibility()))"""


@pytest.fixture
def page(office, open_page):
    log_in(page := open_page(serve(office)))
    return page


@pytest.mark.parametrize("backend", [*DATABASES, "rabbitmq"])
def test_jobs_are_followed_and_steered_in_a_hosts_app_with_default_settings(
    make_site, backend, open_page
):
    site = make_site(backend)
    with mounted(site) as address:
        page = open_page(address)
        work.send_many((f"bowl {n}", "refuse", f"The ERP refused order {n}.") for n in range(12))
        steered.in_turn.send(1, 1, "refuse")
        site.drain()
        steered.total.send_with_options(args=(7, SECRET), delay=3_600_000)
        reminder = work.send_with_options(args=("reminder",), delay=3_600_000)
        steered.report_progress.send()
        site.ready_worker()

        page.goto(f"{JOBS}/jobs?state=running")
        shows(page, "3 of 10")
        follow(page, steered.report_progress.actor_name)
        shows(page, f"{socket.gethostname()}:")
        search(page, "order 7 total")
        follow(page, "Total of order 7")
        shows(page, "Its time.")
        press(page, "Run now")
        expect(page.locator("h2 .badge")).to_have_text("Done")
        assert SECRET not in page.content()

        search(page, reminder.message_id)
        press(page, "Cancel the job")
        expect(page.locator("h2 .badge")).to_have_text("Cancelled")

        follow(page, "Overview")
        follow(page, "By cause")
        follow(page, "The ERP refused order …")
        site.file("mended", "")
        press(page, "Replay all")
        shows(page, "Done 12")
        assert [job["actor"] for job in site.failed()] == [steered.in_turn.actor_name]
        follow(page, "Done 12")
        expect(page.locator("#list .badge")).to_have_text(["Done"] * 12)
        follow(page, "Actors")
        shows(page, steered.total.actor_name)


def test_it_works_behind_a_tls_proxy(office, open_page):
    behind = serve(office, SHOP_TRUSTED_PROXY="127.0.0.1", DEFAULT_URI="https://shop.example")
    forward = ProxyMiddleware(None, {"/": {"target": behind, "host": None}})
    forward.targets = {"/": forward.targets["//"]}

    def proxy(environ, start_response):
        return forward(environ | {"HTTP_X_FORWARDED_PROTO": "https"}, start_response)

    fail_jobs(office, "a")
    with serving(proxy, "adhoc") as address:
        log_in(page := open_page(address))
        press(page, "Replay")
        shows(page, "Jobs replayed: 1")
        assert page.url.startswith(address) and page.context.cookies()[0]["secure"]


def test_a_shop_with_no_worker_does_not_read_as_healthy(page):
    shows(page, "No worker has served the queue async")
    shows(page, "No scheduler is running")
    expect(page.locator(".notice.good")).to_have_count(0)


def test_a_page_keeps_itself_current_with_its_selection_and_its_typing(office, page):
    fail_jobs(office, "first")
    page.get_by_role("checkbox", name="Work on first").check()
    page.get_by_role("searchbox").fill("half a wo")
    fail_jobs(office, "second")

    shows(page, "Work on second")
    expect(page.get_by_role("checkbox", name="Work on first")).to_be_checked()
    expect(page.get_by_role("searchbox")).to_have_value("half a wo")
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.get_by_role("checkbox", name="Work on second").focus()
    fail_jobs(office, "third")
    shows(page, "Work on third")
    expect(page.get_by_role("checkbox", name="Work on second")).to_be_focused()


def test_a_bulk_replay_asks_keeps_the_filter_and_shows_what_became_of_it(office, page):
    fail_jobs(office, "bowl 1", "bowl 2", "cup")
    page.goto(f"{JOBS}/jobs?state=failed")
    search(page, "DEJA bowl")
    page.get_by_label("Select all").check()
    press(page, "Replay the selection")
    office.file("mended", "")
    office.drain()

    assert page.questions == ["Run them again? Jobs: 2."]
    expect(page.get_by_role("searchbox")).to_have_value("DEJA bowl")
    expect(page.locator("#replayed a")).to_have_text(["Done 2", "Failed again 0", "Waiting 0"])


def test_a_second_click_on_filter_asks_the_server_again(page):
    follow(page, "Jobs")
    for _ in range(2):
        with page.expect_request(lambda request: request.is_navigation_request()):
            press(page, "Filter")


def test_a_task_says_what_it_does_before_it_runs(page):
    page.get_by_role("row", name="failed-jobs-purge").get_by_role("button").click()
    shows(page, "failed-jobs-purge, and it succeeded")
    assert "Deletes the jobs that failed over 30 days ago." in page.questions[0]


def test_a_live_page_goes_to_the_login_when_its_session_ends_and_then_comes_back(office, page):
    page.goto(address := f"{JOBS}/jobs?state=failed&queue=async")
    office.sql("DELETE FROM shop_sessions")
    for password in ("wrong", PASSWORD):
        expect(page.get_by_role("link", name="Français")).to_be_visible()
        page.get_by_label("Password").fill(password)
        page.get_by_label("Name").fill("root")
        press(page, "Log in")
    page.wait_for_url(lambda url: url.endswith(address))


@pytest.mark.parametrize(
    ("grant", "heading"),
    [("export:view", "Exports"), ("mailing:update", "New mailing"), ("settings:update", "Welcome")],
)
def test_an_account_lands_on_a_page_that_it_can_use(office, open_page, grant, heading):
    office.shop("admin", "create", "clerk", "--grant", grant, "--password-stdin", stdin=PASSWORD)
    log_in(page := open_page(serve(office)), "clerk")
    expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
    assert page.goto(JOBS).status == 403


def test_every_page_fits_a_phone_in_french_and_can_be_tabbed_through(office, open_page):
    fail_jobs(office, "a")
    log_in(page := open_page(serve(office), viewport={"width": 360, "height": 700}))
    follow(page, "Français")
    shows(page, "Travaux en échec")
    shows(page, "UTC")
    paths = page.locator("header nav a, .tabs a").evaluate_all("all => all.map(a => a.pathname)")
    assert len(paths) > 9
    # A hidden page is not refreshed. A refresh would replace the controls that are being counted.
    page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
    for path in (*paths, "/admin/mailings/new", "/admin/mailings/people"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        unreached = page.evaluate_handle(CONTROLS)
        for _ in range(3 * unreached.evaluate("all => all.size")):
            page.keyboard.press("Tab")
            if not unreached.evaluate("all => (all.delete(document.activeElement), all.size)"):
                break
        assert unreached.evaluate("all => [...all].map(each => each.outerHTML)") == []
