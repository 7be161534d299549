"""What the pages of jobs say, held against what is so."""

import html
import re
from email.message import EmailMessage
from functools import partial

import pytest

import shop
from shop.admin import filters
from shop.records.finding import history_of
from tests.admin.browsing import JOBS, fail_jobs
from tests.admin.test_mounted import Visitor
from tests.support import steered
from tests.support.jobs import heavy, hourly, work
from tests.support.site import wait_until
from tests.support.steered import in_turn, push_for, push_to_erp

FRENCH = {"Accept-Language": "fr"}


@pytest.fixture
def site(make_site):
    return make_site("sqlite", MAILER_DSN="smtp://127.0.0.1:1")


def text_of(page):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page.text, flags=re.S)).split())


def links_in(page, part_of_address):
    """By their text."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page.text)
    return {
        re.sub("<.*?>", "", text): html.unescape(to) for to, text in found if part_of_address in to
    }


def listed(visitor, address, **options):
    return list(links_in(visitor.get(address, **options), "/job/"))


def let_time_pass(site, seconds):
    site.sql("UPDATE shop_jobs SET available_at = available_at - :s", s=seconds)
    site.sql(
        "UPDATE shop_tasks SET next_run_at = next_run_at - :s, last_run_at = last_run_at - :s",
        s=seconds,
    )
    times = ", ".join(f"{each} = {each} - :s" for each in ("started_at", "seen_at", "alive_until"))
    site.sql(f"UPDATE shop_workers SET {times}", s=seconds)


def findings(site):
    return [each["check"] for each in site.json("doctor", code=None)["findings"]]


def test_jobs_with_no_worker_are_never_green_and_within_a_minute_an_alarm(
    any_site, web, monkeypatch
):
    site = any_site
    # Other tests keep transactions open on the same server.
    monkeypatch.setattr("shop.health.servers._MENTIONED_AFTER", 3600)
    site.configure(MAILER_DSN="smtp://127.0.0.1:1", SHOP_MODULES="tests.support.jobs")
    site.ready_worker("async", "async_heavy", "mailing", "other", "scheduler").stop()
    visitor = Visitor(site)
    assert "No problem was found" in visitor.get(JOBS).text
    work.send_with_options(args=("a",), priority="normal" if site.backend == "rabbitmq" else "low")
    page = visitor.get(JOBS).text
    assert "waiting for the next worker" in page and "notice good" not in page

    let_time_pass(site, 40)
    page = text_of(visitor.get(JOBS))
    assert "on the queue async, and no worker serves it. Tell whoever runs the server." in page
    assert "No scheduler is running" in page and "unserved" in findings(site)
    site.configure(SHOP_ALERT_URLS=f"json://{web.address}")
    site.shop("doctor", "--alert", code=2)
    assert "no worker serves it" in web.posts[0]["message"]


@pytest.mark.parametrize("period", [60, 300])
def test_workers_from_cron_raise_no_alarm_until_a_run_is_missed(site, period):
    for _ in range(2):
        site.drain()
        work.send("a")
        let_time_pass(site, period)
        assert findings(site) == []
    let_time_pass(site, 60)
    assert findings(site) == ["unserved"]


def test_a_task_is_marked_late_soon_after_its_scheduler_has_stopped(site):
    scheduler = site.ready_worker("scheduler")
    wait_until(lambda: site.sql("SELECT 1 FROM shop_tasks WHERE name = 'every-second'"))
    scheduler.stop()
    visitor = Visitor(site)
    assert ">Late<" not in visitor.get(JOBS).text
    let_time_pass(site, 50)
    assert ">Late<" in visitor.get(JOBS).text and "task-late" in findings(site)
    assert "every-second" in [
        each["name"] for each in site.json("schedule", "list") if each["late"]
    ]
    visitor.post(f"{JOBS}/run-task", task="every-second")
    assert "No scheduler" in visitor.get(JOBS).text and "task-late" in findings(site)
    site.shop("schedule", "run")
    assert "No scheduler" not in visitor.get(JOBS).text


def test_a_reader_is_told_to_do_only_what_they_may(site):
    fail_jobs(site, "a")
    site.shop("pause", "mailing")
    visitor = Visitor(site)
    assert "then replay them" in visitor.get(JOBS).text
    visitor.become("background-jobs:view")
    page = text_of(visitor.get(JOBS))
    assert page.count("Tell the shop's administrator.") == 2
    assert "eplay" not in page and "Resume" not in page


def test_a_jobs_page_says_what_it_waits_for(sql_site):
    site, visitor = sql_site, Visitor(sql_site)

    def reason_of(job):
        return re.search(
            "It waits for (.*?) Due", text_of(visitor.get(f"{JOBS}/job/{job.message_id}"))
        )[1]

    hourly.send("takes the hour's one start")
    site.drain()
    limited = [hourly.send("a") for _ in range(2)][-1]
    assert reason_of(limited) == "A worker for the queue async. None is running right now."
    work.send("fills the thread", "wait", "go-on")
    site.ready_worker("--threads", "1")
    site.wait_for(2)
    work.send_many([("ahead",)] * 3)
    last = work.send("last")
    work.send_with_options(args=("passes it",), priority="high")
    work.send_with_options(args=("does not",), priority="low")
    assert reason_of(last) == "A free worker. Jobs ahead of it: 4."
    assert reason_of(limited) == "Its actor's concurrency or rate limit. Jobs ahead of it: 1."
    site.shop("pause", "async")
    assert reason_of(last) == "The end of the pause of the queue async."


def test_a_job_that_waits_for_an_earlier_one_links_to_it(site):
    first, second = (in_turn.send(1, step).message_id for step in (1, 2))
    (address,) = links_in(Visitor(site).get(f"{JOBS}/job/{second}"), f"/job/{first}").values()
    assert address == f"{JOBS}/job/{first}"


def test_a_limit_that_is_not_reached_is_not_blamed(site):
    work.send("fills the thread", "wait", "go-on")
    site.ready_worker("--threads", "1")
    site.wait_for(1)
    page = Visitor(site).get(f"{JOBS}/job/{hourly.send('a').message_id}")
    assert "It waits for A free worker" in text_of(page)


@pytest.mark.parametrize("whole", ["key", "actor"])
def test_a_long_hold_is_named_and_run_now_tries_it_at_once(site, whole):
    send = (
        partial(push_for.send, "down")
        if whole == "key"
        else partial(push_to_erp.send, 1, 600, True)
    )
    first = send().message_id
    site.drain()
    send(), send()
    site.ready_worker()
    is_held = "state < 0" if whole == "key" else "lane != '' AND state = 0 AND id = 3"
    wait_until(lambda: site.sql(f"SELECT 1 FROM shop_jobs WHERE {is_held}"))
    site.sql("UPDATE shop_jobs SET available_at = available_at - 30")
    site.sql("UPDATE shop_switches SET since = since - 30")
    found = site.json("doctor", "--max-wait", "20", code=None)["findings"]
    assert {"long-hold"} == {"long-hold", "behind", "over-limit"} & {e["check"] for e in found}
    site.file("mended", "")
    Visitor(site).post(f"{JOBS}/job/{first}/run-now")
    wait_until(lambda: not site.sql("SELECT 1 FROM shop_jobs"))


def test_a_wait_for_a_rate_asks_for_no_more_workers(site):
    hourly.send_many([("a",), ("b",)])
    site.ready_worker()
    site.wait_for(1)
    site.sql("UPDATE shop_jobs SET available_at = available_at - 700")
    assert {"at-limit", "behind"} & set(findings(site)) == {"at-limit"}


def test_a_job_that_was_asked_to_stop_says_so(site):
    job_id = work.send("a", "wait", "go-on").message_id
    site.worker()
    site.wait_for(1)
    shop.cancel_job(job_id)
    page = text_of(Visitor(site).get(f"{JOBS}/job/{job_id}"))
    assert "It was asked to stop" in page and "Cancel the job" not in page


@pytest.mark.parametrize("mishap", ["job cancelled", "then cancelled", "then deleted"])
def test_a_batch_is_green_only_if_all_its_work_was_done(site, mishap):
    with shop.batch(then=work.message("then", "refuse" * (mishap == "then deleted"))):
        job_id = work.send("a").message_id
    if mishap == "job cancelled":
        shop.cancel_job(job_id)
    elif mishap == "then cancelled":
        site.drain("--limit", "1")
        shop.cancel_job(wait_until(lambda: site.sql("SELECT job_id FROM shop_jobs"))[0][0])
    site.drain()
    site.shop("failed", "remove", "--all", "--force")
    assert site.sql("SELECT state FROM shop_batches") == [("done",)]
    assert "badge good" not in Visitor(site).get(f"{JOBS}/batches").text


def test_a_page_of_work_names_its_queues_pause(site):
    site.shop("pause", "async_heavy")
    Visitor(site).post("/admin/export", kind="products", format="csv")
    page = Visitor(site).get("/admin/export/job/1")
    assert "The queue async_heavy is paused" in text_of(page)


def test_a_search_takes_words_as_people_type_them(sql_site):
    visitor = Visitor(sql_site)
    work.send("1042 O’Brien Œuvre Søren Straße")
    for words in ("%231042", '"1042",', "o'brien", "oeuvre", "soren", "strasse", "œuvre"):
        assert len(listed(visitor, f"{JOBS}/jobs?search={words}")) == 1, words


def test_a_replayed_jobs_attempts_agree_with_their_list(site):
    fail_jobs(site, "a")
    site.shop("failed", "replay", "--all", "--force")
    site.drain()
    page = Visitor(site).get(f"{JOBS}/job/{site.failed()[0]['job_id']}")
    assert "Attempts 2, of which 1 toward" in text_of(page) and page.text.count("<li>") == 2
    job_id = site.failed()[0]["job_id"]
    assert (
        shop.find_job(job_id).sent_at.timestamp() < history_of(site.runtime, job_id)[0].started_at
    )


def test_one_search_finds_an_order_in_every_state_and_keeps_the_filter(sql_site):
    site, visitor = sql_site, Visitor(sql_site)
    work.send("B-2042 done")
    fail_jobs(site, "B-2042 Hélène", "B-7")
    shop.cancel_job(work.send("B-2042 cancelled").message_id)
    work.send_with_options(args=("B-2042 delayed",), delay=3_600_000)
    work.send("B-2042 waiting")

    assert len(listed(visitor, f"{JOBS}/jobs?search=b-2042")) == 5
    for state in ("", "failed"):
        for words in ("helene b-2042", "HÉLÈNE", "%231"):
            assert listed(visitor, f"{JOBS}/jobs?state={state}&search={words}") == [
                "Work on B-2042 Hélène"
            ]
    page = visitor.get(f"{JOBS}/jobs?state=done&actor=tests.work&search=helene")
    form = re.search('<form class="search".*?</form>', page.text, re.S)[0]
    assert dict(re.findall(r'name="(\w+)" value="(.*?)"', form)) == {
        "state": "done",
        "actor": "tests.work",
        "search": "helene",
    }
    assert "Actor · tests.work" in text_of(page)
    assert (
        len(
            listed(
                visitor,
                links_in(page, "search=")["Look in every state"].replace("?", f"{JOBS}/jobs?"),
            )
        )
        == 1
    )
    assert 'role="search"' in visitor.get("/admin/import").text


def test_the_words_of_the_french_pages_are_found(sql_site):
    site, visitor = sql_site, Visitor(sql_site)
    site.configure(current_admin=lambda: visitor.admin, MESSENGER_RETRY_DELAYS="0")
    visitor.client = site.app.test_client()
    work.send("a", "fail")
    fail_jobs(site, "b")
    message = EmailMessage()
    message["To"], message["Subject"] = "ann@example.com", "Merci"
    for order in ("A-1001", "A-1002"):
        shop.mail.send(message, order_ref=order)

    (mail,) = listed(visitor, f"{JOBS}/jobs?search=commande A-1001", headers=FRENCH)
    assert "(commande A-1001)" in mail
    for state in ("", "failed"):
        assert listed(visitor, f"{JOBS}/jobs?state={state}&search=inattendue", headers=FRENCH) == [
            "Work on a"
        ]


@pytest.mark.parametrize("state", ["waiting", "done", "failed"])
def test_a_search_among_many_says_how_far_it_looked(site, monkeypatch, state):
    monkeypatch.setattr(filters, "SEARCH_DEPTH", 3)
    oldest = work.send("oldest", "refuse" * (state == "failed"))
    if state != "waiting":
        site.drain()
    work.send_many([("later", "refuse" * (state == "failed"))] * 5)
    if state != "waiting":
        site.drain()
    visitor, address = Visitor(site), f"{JOBS}/jobs?state={state}&search="

    assert (
        listed(visitor, address + "oldest") == []
        and "only the newest" in visitor.get(address + "oldest").text
    )
    assert listed(visitor, address + "oldest&whole=1") == ["Work on oldest"]
    assert "only the newest" not in visitor.get(address + "oldest&whole=1").text
    assert visitor.get(address + oldest.message_id).location == f"{JOBS}/job/{oldest.message_id}"


def test_each_count_of_a_batch_leads_to_its_jobs_and_a_search_to_the_batch(sql_site):
    site, visitor = sql_site, Visitor(sql_site)
    work.send("no part of it")
    with shop.batch(then=work.message("then"), name="Spring prices") as batch:
        work.send_many([("a",), ("b",), ("c", "refuse")])
        late = work.send_with_options(args=("d",), delay=3_600_000)
    site.drain()
    assert "Its last step · tests.work" in text_of(visitor.get(f"{JOBS}/batches"))
    assert links_in(visitor.get(f"{JOBS}/batches"), "state=").keys() == {
        "Done 2",
        "Failed 1",
        "Waiting 0",
        "Delayed 1",
    }
    shop.cancel_job(late.message_id)
    site.drain()

    counts = links_in(visitor.get(f"{JOBS}/batches"), "state=")
    # The batch's own row names its last step on each of those pages.
    assert {
        text: sorted(each[-1] for each in listed(visitor, to)[1:]) for text, to in counts.items()
    } == {
        "Done 2": ["a", "b"],
        "Failed 1": ["c"],
        "Waiting 0": [],
        "Cancelled 1": ["d"],
    }
    assert visitor.get(f"{JOBS}/jobs?search={batch.id}").location.endswith(f"batch={batch.id}")
    assert "Spring prices" in links_in(visitor.get(f"{JOBS}/jobs?search=spring"), "batch=")
    assert len(site.json("jobs", "list", "--search", batch.id)) == 5


def test_each_count_of_the_first_page_and_of_an_actor_leads_to_as_many_jobs(site):
    work.send_many([("a",), ("b",)])
    heavy.send("elsewhere", "refuse")
    fail_jobs(site, "c", "d", "e")
    work.send("f")
    work.send_many([(f"later {n}",) for n in range(4)], delay=3_600_000)
    visitor, seen = Visitor(site), []
    for path in (JOBS, f"{JOBS}/actors"):
        for to, count in re.findall(
            r'href="([^"]*state=[^"]*)" aria-label="[^"]*">(\d+)<', visitor.get(path).text
        ):
            if int(count) or "queue=async&" in to:
                assert len(listed(visitor, html.unescape(to))) == int(count), to
                seen.append(int(count))
    assert sorted(seen) == [0, 1, 1, 1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("backend", ["sqlite", "none"])
def test_a_replay_of_many_is_followed_to_its_end_whatever_the_shop_keeps(make_site, backend):
    site = make_site("sqlite", SHOP_KEEP_DAYS="0")
    steered.charge.send(0, "raise")
    fail_jobs(site, *map(str, range(30)))
    if backend == "none":
        site.configure(MESSENGER_TRANSPORT_DSN="")
    site.file("mended", "")
    page = (visitor := Visitor(site)).post(f"{JOBS}/failed/replay", all=1, include_handled=1)
    if backend != "none":
        assert "Waiting 31" in links_in(page, "replay=")
        site.drain()
    counts = links_in(visitor.get(page.request.url), "replay=")
    assert list(counts) == ["Done 30", "Failed again 1", "Waiting 0"]
    assert listed(visitor, counts["Failed again 1"]) == [steered.charge.actor_name]
    assert len(listed(visitor, counts["Done 30"] + "&page=2")) == 5


def test_two_causes_never_look_alike_and_a_causes_title_holds_for_all_its_jobs(site):
    work.send_many([("a", "fail"), ("b", "exit")])
    work.send_many(("c", "refuse", f"The ERP answered 503 for order B-{n}.") for n in range(3))
    wait_until(lambda: site.drain() and len(site.failed()) == 5)
    visitor = Visitor(site)
    page = visitor.get(f"{JOBS}?group=1")
    assert "· ValueError ·" in text_of(page) and "· SystemExit ·" in text_of(page)
    inside = text_of(visitor.get(links_in(page, "cause=")["The ERP answered 503 for order …"]))
    assert "Cause · The ERP answered 503 for order …" in inside and "Failed jobs 3 " in inside


def test_a_worker_of_heavy_jobs_runs_one_at_once(site):
    site.ready_worker("async_heavy")
    visitor = Visitor(site)
    assert "Jobs at once: 1" in visitor.get(f"{JOBS}/workers?queue=async_heavy").text
    assert "Jobs at once" not in visitor.get(f"{JOBS}/workers?queue=async").text
