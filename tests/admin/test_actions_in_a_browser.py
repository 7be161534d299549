"""Each button three ways: once, again after Back, and by a double click."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

import shop
from shop.records.finding import history_of
from tests.admin.browsing import JOBS, fail_jobs, mounted, shows
from tests.support.jobs import work

REPEAT = "This was sent twice"


class Action(NamedTuple):
    path: str
    button: str
    notice: str
    # What it has done to the database. It takes that back too, so that the next click has work.
    was_done_once: Callable[[], bool]
    fill_in: Callable = lambda page: None
    # False if the button is gone for good, as the job is.
    can_be_repeated: bool = True


def taken(site, table, where="1 = 1"):
    ((count,),) = site.sql(f"SELECT count(*) FROM {table} WHERE {where}")
    site.sql(f"DELETE FROM {table} WHERE {where}")
    return count == 1


def pause(site):
    return Action(
        JOBS,
        "Pause mailing",
        "You paused",
        lambda: taken(site, "shop_switches", "name = 'mailing'"),
    )


def resume(site):
    def pause_again():
        was_resumed = not site.stats("mailing")["paused"]
        return site.shop("pause", "mailing") and was_resumed

    pause_again()
    return Action(JOBS, "Resume mailing", "You resumed", pause_again)


def run_a_task(site):
    def has_run():
        runs = site.keys()
        site.file("ledger", "")
        return runs == ["tick"] and taken(site, "shop_tasks", "name = 'tick' AND last_run_at > 0")

    return Action(JOBS, "Run now tick", "and it succeeded", has_run)


def replaying(site, path, button):
    if not site.failed():
        fail_jobs(site, "a")
    job_id = site.failed()[0]["job_id"]

    def fails_once_more():
        before = len(history_of(site.runtime, job_id))
        site.drain()
        return len(history_of(site.runtime, job_id)) == before + 1

    return Action(path.format(job_id), button, "Jobs replayed: 1", fails_once_more)


def replay_on_its_page(site):
    return replaying(site, JOBS + "/job/{}", "Replay")


def replay_a_cause(site):
    return replaying(site, f"{JOBS}?group=1", "Replay all")


def delete_a_failed_job(site):
    def was_deleted():
        is_gone = site.failed() == []
        fail_jobs(site, "a")
        return is_gone

    if not site.failed():
        fail_jobs(site, "a")
    return Action(JOBS, "Delete", "Jobs deleted: 1", was_deleted)


def run_a_job_now(site):
    def delay_again():
        was_due = shop.find_job(job_id).state == "waiting"
        site.sql("UPDATE shop_jobs SET available_at = available_at + 3600")
        return was_due

    job_id = work.send_with_options(args=("a",), delay=3_600_000).message_id
    return Action(f"{JOBS}/job/{job_id}", "Run now", "You ended the job's delay", delay_again)


def cancel_a_job(site):
    job_id = work.send("a").message_id
    return Action(
        f"{JOBS}/job/{job_id}",
        "Cancel the job",
        "You cancelled the job",
        lambda: shop.find_job(job_id).state == "cancelled",
        can_be_repeated=False,
    )


def cancel_a_batch(site):
    with shop.batch() as batch:
        work.send("a")
    return Action(
        f"{JOBS}/batches",
        "Cancel the batch",
        "You cancelled the batch",
        lambda: shop.find_batch(batch.id).cancelled == 1,
        can_be_repeated=False,
    )


def export(site):
    return Action(
        "/admin/export", "Export", "Waiting for a worker", lambda: taken(site, "shop_transfers")
    )


def turn_a_module_off(site):
    def turn_on_again():
        was_off = site.sql("SELECT count(*) FROM shop_switches WHERE name = 'shop.catalog'") == [
            (1,)
        ]
        return site.shop("module", "enable", "shop.catalog") and was_off

    return Action("/admin/configuration/modules", "Turn off shop.catalog", "is off", turn_on_again)


def save_the_mail_settings(site):
    def fill_in(page):
        page.locator("#host").fill("127.0.0.1")
        page.locator("#sender").fill("shop@example.com")

    def was_saved():
        return taken(site, "shop_settings", "name = 'MAILER_DSN'")

    return Action("/admin/configuration/mail", "Save", "are saved", was_saved, fill_in)


def click(page, action):
    action.fill_in(page)
    page.get_by_role("button", name=action.button, exact=True).click()
    shows(page, action.notice)


def send_twice(route):
    """The first click's request arrives, and the second click abandons its answer."""
    if route.request.method == "POST":
        route.fetch(max_redirects=0)
    route.continue_()


@pytest.mark.parametrize(
    "make",
    [
        *(pause, resume, run_a_task, replay_on_its_page, replay_a_cause, delete_a_failed_job),
        *(run_a_job_now, cancel_a_job, cancel_a_batch, export),
        *(turn_a_module_off, save_the_mail_settings),
    ],
)
def test_a_button_acts_once_for_a_click_or_a_double_click_and_again_after_back(
    site, open_page, make
):
    with mounted(site) as address:
        page, action = open_page(address), make(site)
        page.goto(action.path)
        click(page, action)
        assert action.was_done_once() and REPEAT not in page.content()

        # A click that leads to its own page leaves no step to go back over.
        page.goto(f"{JOBS}/workers")
        while not page.url.endswith(action.path):
            page.go_back()
        if action.can_be_repeated:
            click(page, action)
            assert action.was_done_once() and REPEAT not in page.content()
        else:
            expect(page.get_by_role("button", name=action.button)).to_have_count(0)
            action = make(site)

        page.goto(action.path)
        page.route("**", send_twice)
        click(page, action)
        shows(page, REPEAT)
        assert action.was_done_once()


def test_a_page_that_the_browser_has_kept_gets_a_new_mark(site, open_page):
    with mounted(site) as address:
        (page := open_page(address)).goto(JOBS)
        before = page.locator("[name=once]").first.input_value()
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
        assert page.locator("[name=once]").first.input_value() != before
