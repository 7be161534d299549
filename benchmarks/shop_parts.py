"""The measurements of imports, mailings, look-ups and the back office."""

import statistics
import time
from decimal import Decimal
from functools import partial
from itertools import product

import sqlalchemy as sa
from sqlalchemy.orm import Session

import shop
from benchmarks import jobs
from benchmarks.harness import NAMES, bench_site, memory_until_exit, numbers, seconds_for
from shop.brokers.codec import new_id
from shop.catalog import Combination, Product
from shop.db.tables import failed_jobs
from shop.failed.store import row_of
from shop.jobs.outcomes import STATES, Failure
from shop.records.filters import JobFilter
from shop.records.listing import list_jobs
from tests.support.mocks import smtp_server
from tests.support.servers import DATABASES, free_port

ROWS = 100_000
# The loop is timed on this many rows of the same catalog, and scaled up.
LOOP_ROWS = 10_000
_began = []


@shop.listen(shop.transfers.ImportBegan)
def _note_the_lock(_event):
    _began.append(time.perf_counter())


def _grow_catalog(first, last):
    with shop.transaction() as session:
        session.merge(Product(id=1, ref="P", title="Product"))
        session.flush()
        for start in range(first, last, 20_000):
            rows = [{"ref": f"REF-{n:07}", "product_id": 1} for n in range(start, start + 20_000)]
            session.connection().execute(sa.insert(Combination), rows)


def _stock_file(site, rows, shift):
    return site.file(
        "stock.csv",
        "ref,stock\n" + "".join(f"REF-{n:07},{(n + shift) % 500}\n" for n in range(rows)),
    )


def _row_by_row(site, shift):
    with Session(site.runtime.database.engine) as session, session.begin():
        for line in _stock_file(site, LOOP_ROWS, shift).read_text().splitlines()[1:]:
            ref, stock = line.split(",")
            session.scalars(sa.select(Combination).filter_by(ref=ref)).one().stock = Decimal(stock)


def imports(figures, rounds):
    for backend in DATABASES:
        with bench_site(backend) as site:
            _grow_catalog(0, ROWS)
            for shift in rounds:
                loop = seconds_for(lambda: _row_by_row(site, shift + 100))  # noqa: B023
                figures.add("loop", backend, value=loop * ROWS / LOOP_ROWS)
                file, began = _stock_file(site, ROWS, shift + 1), time.perf_counter()
                assert site.json("import", "stock", file)["imported"] == ROWS
                figures.add("import", backend, value=time.perf_counter() - began)
                figures.add("lock", backend, value=time.perf_counter() - _began[-1])
            _grow_catalog(ROWS, 10 * ROWS)
            for shift in rounds:
                file, began = _stock_file(site, 10 * ROWS, shift + 200), time.perf_counter()
                samples = memory_until_exit(site.python("-m", "shop", "import", "stock", str(file)))
                figures.add("million", backend, value=time.perf_counter() - began)
                figures.add("million MB", backend, value=max(samples))
        name, ours = NAMES[backend], ("import", backend)
        figures.row(
            f"Seconds to import 100,000 rows, {name}, against an ORM loop",
            ours,
            ("loop", backend),
            under=0.1,
        )
        figures.row(
            f"Seconds locked, {name}, against that import", ("lock", backend), ours, under=0.33
        )
        figures.row(
            f"Seconds for 1,000,000 rows, {name}, against 100,000",
            ("million", backend),
            ours,
            under=12,
        )
        figures.row(f"Peak MB for 1,000,000 rows, {name}", ("million MB", backend), under=300)


def _launch_mailing(site, count):
    table = site.file(
        "list.csv", "email,name\n" + "".join(f"c{n}@example.com,C{n}\n" for n in range(count))
    )
    template = site.file("news.txt", "Hello {{ name }}")
    arguments = [str(table), "--subject", "News", "--template", str(template)]
    return max(memory_until_exit(site.python("-m", "shop", "mailing", "send", *arguments)))


def mailings(figures, rounds):
    figures["one connection",] = [800 * 0.2]
    for _ in rounds:
        with (
            smtp_server() as server,
            bench_site("sqlite", MAILER_DSN=f"smtp://{server.address}") as site,
        ):
            server.seconds_for_each = 0.2
            _launch_mailing(site, 800)
            figures.add("mailing", value=seconds_for(site.drain))
            assert len(server.envelopes) == 800
        with bench_site("sqlite") as site:
            port = free_port()
            sink = (
                "-m",
                "aiosmtpd",
                "-n",
                "-l",
                f"127.0.0.1:{port}",
                "-c",
                "aiosmtpd.handlers.Sink",
            )
            site.python(*sink)
            site.configure(MAILER_DSN=f"smtp://127.0.0.1:{port}")
            _launch_mailing(site, 4000)
            site.drain()
            ((first, last),) = site.sql(
                "SELECT min(accepted_at), max(accepted_at) FROM shop_mail_receipts"
            )
            figures.add("delivered", value=shop.mail.find_mailing(1).sent / (last - first))
    for count in (8000, 80_000):
        with bench_site("sqlite", MAILER_DSN="null://") as site:
            figures.add("launch MB", count, value=_launch_mailing(site, count))
            began, worker = time.perf_counter(), site.worker("--until-empty")
            figures.add("mailing MB", count, value=max(memory_until_exit(worker)))
            figures.add("mails", count, value=count / (time.perf_counter() - began))
            assert shop.mail.find_mailing(1).sent == count
    figures.row(
        "Seconds for 800 mails of 200 ms, against one connection",
        ("mailing",),
        ("one connection",),
        under=0.167,
    )
    figures.row("Mails/s to a local server that answers at once", ("delivered",), at_least=400)
    figures.row("Mails/s that a worker builds and records (one round)", ("mails", 80_000))
    figures.row("Worker's peak MB over 80,000 mails (one round)", ("mailing MB", 80_000), under=100)
    for who, name in (("Worker", "mailing MB"), ("Launch", "launch MB")):
        label = f"{who}'s peak MB for 80,000 recipients, against 8,000 (one round)"
        figures.row(label, (name, 80_000), (name, 8000), under=1.5)


def finding(figures, rounds):
    """The measured jobs are the oldest, the rarest actor's, and the only delayed ones."""
    looks = {
        "`find_job`": lambda site, job_id: shop.find_job(job_id),
        **{
            f"A page of jobs{label}": lambda site, _, wanted=wanted: list_jobs(
                site.runtime, wanted, 50
            )
            for label, wanted in {
                "": JobFilter(),
                " by state": JobFilter(state="delayed"),
                " by actor": JobFilter(actor=jobs.nap.actor_name),
            }.items()
        },
    }
    for backend in DATABASES:
        with bench_site(backend) as site:
            job_id = jobs.nothing.send(0).message_id
            jobs.nap.send_many([(1,)] * 50, delay=86_400_000)
            for size, more in (("few", 49), ("many", 1_000_000)):
                jobs.nothing.send_many(numbers(more))
                for _, (name, look) in product([*rounds] * 3, looks.items()):
                    seconds = seconds_for(partial(look, site, job_id))
                    figures.add(name, backend, size, value=seconds * 1000)
        for name in looks:
            label = f"{name}, ms, {NAMES[backend]}, a million jobs against a hundred"
            figures.row(label, (name, backend, "many"), (name, backend, "few"), under=2)


def back_office(figures, rounds):
    """Half of the jobs are waiting, and half delayed. As many again as failed are done and kept."""
    first_page = "/admin/configuration/background-jobs"
    pages = {
        "the first page": first_page,
        "failed jobs by cause": f"{first_page}?group=1",
        **{f"{state} jobs": f"{first_page}/jobs?state={state}" for state in STATES},
        **{name: f"{first_page}/{name}" for name in ("actors", "workers", "batches")},
        "a job": f"{first_page}/job/JOB",
        "a search with no match": f"{first_page}/jobs?search=B-2042",
    }
    for backend in DATABASES:
        with bench_site(backend) as site:
            site.configure(current_admin=lambda: shop.Admin(1, "bench", is_super=True))
            client = site.app.test_client()
            for size, queued, ended in (("few", 100, 100), ("many", 1_000_000, 100_000)):
                site.sql("DELETE FROM shop_jobs")
                jobs.kept.send_many(numbers(ended))
                site.worker("--limit", str(ended)).finish(seconds=600)
                _add_failed_jobs(site, ended)
                job_id = jobs.nothing.send_with_options(args=(0,), delay=86_400_000).message_id
                for delay in (None, 86_400_000):
                    jobs.nothing.send_many(numbers(queued // 2), delay=delay)
                for name, page in pages.items():
                    get = partial(client.get, page.replace("JOB", job_id))
                    assert get().status_code == 200
                    for _ in rounds:
                        seconds = statistics.median(seconds_for(get) for _ in range(5))
                        figures.add(name, backend, size, value=1000 * seconds)
        searching = ("a search with no match", backend, "many")
        figures.row(
            f"ms for a search among a million jobs, {NAMES[backend]}", searching, under=1000
        )
        for name in pages:
            label = f"ms for {name}, {NAMES[backend]}, a million jobs against a hundred"
            target = None if "search" in name else 3
            figures.row(label, (name, backend, "many"), (name, backend, "few"), under=target)


def _add_failed_jobs(site, count):
    causes = [
        row_of(Failure("async", "shop.mail.deliver", "A mail", f"Cause {name}")) for name in "abcde"
    ]
    common = {"attempts": 4, "body": b"{}" * 200, "failed_at": time.time(), "job_id": new_id()}
    with site.runtime.database.write() as connection:
        connection.execute(sa.insert(failed_jobs), [causes[n % 5] | common for n in range(count)])
