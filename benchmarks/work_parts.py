"""What a shop feels: the queue's share of its real jobs and of its checkout. On PostgreSQL."""

import json
import time
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest import mock

import shop
from benchmarks import jobs
from benchmarks.harness import JOBS, bench_site, drain_rate, numbers
from benchmarks.peer_parts import FEW_JOBS, add_peer, time_to_start
from benchmarks.slow_paths import FAST_PATHS
from benchmarks.stopwatch import rate_of
from shop.host.runtime import forget_shops, hosted
from tests.support.site import wait_until

_HOST = {"SHOP_APP": "benchmarks.flask_shop", "SHOP_MODULES": "benchmarks.flask_shop"}
_CHECKOUTS = 500


def real_work(figures, rounds):
    from benchmarks.flask_shop import update_a_row

    for _ in rounds:
        with bench_site("postgresql") as site:
            site.configure(SHOP_MODULES=_HOST["SHOP_MODULES"])
            update_a_row.send_many(numbers(FEW_JOBS))
            figures.add("a row", value=drain_rate(site, FEW_JOBS, **_HOST))
        add_peer(figures, "jobs", "bare-threads", "postgresql", FEW_JOBS)
    label = "Jobs/s that update a row through Flask-SQLAlchemy, against eight bare threads"
    figures.row(label, ("a row",), ("jobs", "postgresql", "bare-threads"), 0.85)


def checkpoints(figures, rounds):
    for _ in rounds:
        with bench_site("postgresql") as site:
            jobs.five_steps.send_many(numbers(FEW_JOBS))
            figures.add("five steps", value=drain_rate(site, FEW_JOBS))
        add_peer(figures, "jobs", "dbos", "postgresql", 300)
    label = "Jobs/s with five checkpoints, against DBOS with five steps"
    figures.row(label, ("five steps",), ("jobs", "postgresql", "dbos"), 6)


def fast_paths(figures, rounds):
    """Each function that has a fast twin, with the twin and without, where the twin is felt."""
    from benchmarks.flask_shop import update_a_row

    def sends(_site):
        return rate_of(2000, lambda: [jobs.nothing.send(each) for each in range(2000)])

    def drain(actor, count, site, **host):
        actor.send_many(numbers(count))
        return drain_rate(site, count, **host)

    rows = partial(drain, update_a_row, FEW_JOBS, SHOP_APP=_HOST["SHOP_APP"])
    cases = {
        "autocommit": ("`send`/s", sends),
        "claim_in_one_trip": ("1,000 / ms to start a job", lambda site: 1000 / time_to_start(site)),
        "finish_in_one_trip": ("Jobs/s that update a row", rows),
        "lazy_context": ("Empty jobs/s", partial(drain, jobs.nothing, JOBS)),
        "is_flooded": ("Empty jobs/s", partial(drain, jobs.nothing, JOBS)),
        "try_to_save": ("Jobs/s with five checkpoints", partial(drain, jobs.five_steps, 1000)),
    }
    modules = "benchmarks.jobs,benchmarks.flask_shop,benchmarks.slow_paths"
    for _, name, without in product(rounds, FAST_PATHS, (False, True)):
        in_this_process = mock.patch.object(*FAST_PATHS[name]) if without else nullcontext()
        with bench_site("postgresql") as site, in_this_process:
            site.configure(SHOP_MODULES=modules, BENCH_WITHOUT=name * without)
            figures.add(name, without, value=cases[name][1](site))
    for name, (what, _) in cases.items():
        figures.row(f"{what} with `{name}`, against without", (name, False), (name, True), 1.03)


def checkout(figures, rounds):
    """Each in its own application context. No worker runs, so each wake-up tries both its roads."""
    from benchmarks.flask_shop import Line, db, make_app

    def with_a_row(order):
        db.session.add(Line(order=order))

    def with_a_job(order):
        jobs.nothing.using(db.session).send(order)

    def place_orders(follow):
        for _ in range(_CHECKOUTS):
            with app.app_context():
                db.session.add(order := Line())
                db.session.flush()
                follow(order.id)
                db.session.commit()

    with bench_site("postgresql") as site:
        app = make_app(site.settings["DATABASE_URL"])
        app.config.update(site.settings)
        site.close_shop()
        shop.Shop(app, engine=db)
        place_orders(with_a_job)
        for _ in rounds:
            for follow in (with_a_row, with_a_job):
                rate = rate_of(_CHECKOUTS, partial(place_orders, follow))
                figures.add(follow.__name__, value=rate)
        hosted.discard(app.extensions["shop"])
        forget_shops()
    label = "Checkouts/s that send a job, against those that insert a second row"
    figures.row(label, ("with_a_job",), ("with_a_row",), 0.9)


def scaling(figures, rounds):
    """Jobs that wait 50 ms. With keys, each is in order behind one or two others."""
    for workers in (1, 4, 16):
        with bench_site("postgresql") as site:
            started = [site.worker("async") for _ in range(workers)]
            wait_until(lambda: all("Worker started" in each.log for each in started), 200)  # noqa: B023
            for _, actor in product(rounds, (jobs.nap, jobs.nap_in_order)):
                figures.add(
                    actor.fn.__name__, workers, value=_rate_of_naps(site, actor, 480 * workers)
                )
        figures["ideal", workers] = [workers * 8 / 0.05]
        for actor, kind in ((jobs.nap, "plain"), (jobs.nap_in_order, "with keys")):
            label = f"50 ms jobs/s, {kind}, {workers} worker(s), against what their threads allow"
            figures.row(label, (actor.fn.__name__, workers), ("ideal", workers), 0.9)


def _rate_of_naps(site, actor, count):
    site.file("ledger", "")
    with shop.transaction():
        actor.send_many((number % (count // 3),) for number in range(count))
    while site.sql("SELECT 1 FROM shop_jobs LIMIT 1"):
        time.sleep(0.5)
    runs = site.ledger()
    assert len(runs) == count
    return count / (max(run["at"] for run in runs) - min(run["began"] for run in runs))


_LOADING = """
import json, time
times = [time.perf_counter()]
import flask, sqlalchemy.orm
times.append(time.perf_counter())
import shop
times.append(time.perf_counter())
shop.actor(lambda: None, actor_name="a")
shop.Shop(flask.Flask("a"))
print(json.dumps([times[1] - times[0], times[2] - times[1], time.perf_counter() - times[1]]))
"""


def loading(figures, rounds):
    with bench_site("sqlite") as site:
        site.python("-c", _LOADING).finish()
        for _ in rounds:
            seconds = json.loads(site.python("-c", _LOADING).finish())
            for name, value in zip(("libraries", "import", "an app"), seconds, strict=True):
                figures.add("loading", name, value=value)
    theirs = ("loading", "libraries")
    figures.row(
        "Seconds for `import shop`, against Flask and the ORM",
        ("loading", "import"),
        theirs,
        under=0.2,
    )
    figures.row("The same with an actor and `Shop(app)`", ("loading", "an app"), theirs)
