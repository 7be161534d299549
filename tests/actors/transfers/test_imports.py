import os
import time
from decimal import Decimal

import pytest
from marshmallow import Schema, ValidationError, fields, validates_schema

import shop
from shop.transfers import find_transfer, importer, start_import
from tests.actors.transfers.helpers import rows_of, stocks, workbook
from tests.support.site import REDELIVER_TIMEOUT, wait_until

MIXED = """ref,stock,ean
BOWL,5,
bowl,1,
,4,
007,,
THÉ,2,4.00638E+12
42,9,2000000000016
BOWL,5,2000000000022
BOWL,6,
42,1,,surplus
42,10000000000,
THE,1,
007,-0.5,2000000000022
"""


def test_every_row_is_imported_or_refused_with_its_number_and_reason(sql_site, stocked):
    site = stocked(sql_site)
    outcome = site.json("import", "stock", site.file("mixed.csv", MIXED), code=1)

    causes = {
        3: "unknown",
        4: "ref is missing",
        5: "stock is missing",
        6: "shortened",
        7: "check digit",
    }
    causes |= {9: "disagrees with row 2", 10: "more cells", 11: "too large", 12: "unknown"}
    assert [error["row"] for error in outcome["errors"]] == list(causes)
    assert all(causes[error["row"]] in error["reason"] for error in outcome["errors"])
    assert (outcome["imported"], outcome["refused"]) == (3, 9)
    assert stocks() == {"BOWL": 5, "007": Decimal("-0.5")}
    assert site.sql("SELECT count(*) FROM shop_combinations WHERE ean = '2000000000022'") == [(2,)]


def test_prices_go_by_ref_and_an_empty_cell_leaves_its_value(sql_site, stocked):
    site = stocked(sql_site)
    first = "ID;SKU;Regular price;Sale price;Promo;Currency\n2;BOWL;12,5 €;9,99;yes;eur\n1;007;0;;;USD\n1;42;1;;;XXX\n1;THÉ;$3;;;\n"
    assert [
        error["row"] for error in site.json("import", "prices", site.file("a.csv", first))["errors"]
    ] == [4, 5]
    site.shop(
        "import",
        "prices",
        site.file("b.csv", "id,price,promo_price\n1,9999999999.999999,\n"),
        "--column=id=id",
    )

    lines = site.shop("export", "prices", "--output", "-").stdout.splitlines()
    assert {"BOWL,1,9999999999.999999,9.99,1,EUR", "007,3,0,,0,USD", "007,3,22.5,,0,EUR"} < set(
        lines
    )


def test_a_dry_run_shows_old_and_new_values_and_changes_nothing(catalog):
    file = catalog.file("new.csv", "ref,title,stock\nBOWL,Glazed bowl,9\n007,Apron,7\nNEW,Spoon,\n")
    outcome = catalog.json("import", "products", file, "--dry-run")

    assert (outcome["created"], outcome["changed"], outcome["unchanged"]) == (1, 1, 1)
    assert outcome["changes"][0] == {
        "row": 2,
        "item": "BOWL",
        "title": "Glazed bowl",
        "column": "stock",
        "old": "7",
        "new": "9",
    }
    assert stocks() == {}


def test_the_job_shows_the_first_refusals_and_keeps_them_all(catalog):
    file = catalog.file("bad.csv", "ref,stock\n" + "".join(f"NO{n},1\n" for n in range(5000)))
    outcome = catalog.json("import", "stock", file, code=1)

    assert outcome["refused"] == 5000 and 50_000 < len(str(outcome["errors"])) < 62_000
    assert [row[0] for row in rows_of(find_transfer(2).refusals)[1:]] == list(range(2, 5002))


@pytest.fixture
def watched(sql_site, stocked):
    site = stocked(sql_site)
    site.file("watch-imports", "")
    start_import("stock", site.file("stock.csv", "ref,stock\nBOWL,1\n"))
    return site


def test_a_kill_before_the_commit_changes_nothing_and_the_next_worker_takes_over(watched):
    site = watched
    doomed = site.worker("async_heavy")
    site.wait_for(1, "applied")
    assert find_transfer(2).state == "running"
    doomed.kill()
    doomed.wait()
    assert stocks() == {} and site.stats()["waiting"] == 0

    site.file("go-on", "")
    site.worker()
    site.wait_for(1, "end")
    assert stocks() == {"BOWL": 1} and site.keys("end") == ["from-import"]


def test_a_slow_import_is_not_taken_over_and_a_second_job_waits_for_it(watched):
    site = watched
    site.send("shop.transfers.run", 2, queue="async_heavy")
    workers = [site.worker() for _ in range(2)]
    (applied,) = site.wait_for(1, "applied")
    wait_until(lambda: time.time() > applied["at"] + REDELIVER_TIMEOUT * 1.5)
    assert find_transfer(2).state == "running"
    site.file("go-on", "")
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])

    assert len(site.ledger("applied")) == 1 and site.keys("end") == ["from-import"]
    assert site.failed() == [] and all(worker.poll() is None for worker in workers)


def test_two_copies_of_an_imports_job_commit_once(watched):
    site = watched
    site.inject(bytes(site.sql("SELECT body FROM shop_jobs")[0][0]), "async_heavy")
    for _ in range(2):
        site.worker()
    site.wait_for(1, "applied")
    site.file("go-on", "")
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])

    assert site.keys("end") == ["from-import"] and site.failed() == []
    assert find_transfer(2).state == "done"


def test_a_failure_cancels_everything_is_not_retried_and_can_be_replayed(watched):
    site = watched
    site.file("fail-import", "")
    site.drain()
    transfer = find_transfer(2)
    assert (transfer.state, transfer.reason) == ("failed", "The listener says no.")
    assert stocks() == {} and site.keys() == [] and site.failed()[0]["attempts"] == 1

    site.shop("schedule", "run", "maintenance-purge")
    (site.folder / "watch-imports").unlink()
    site.shop("failed", "replay", "--all", "--force")
    site.drain()
    assert stocks() == {"BOWL": 1} and find_transfer(2).file is None


def test_a_worker_that_was_taken_over_cannot_commit(make_site, stocked):
    site = stocked(make_site("postgresql"))
    site.file("watch-imports", "")
    start_import("stock", site.file("stock.csv", "ref,stock\nBOWL,1\n"))
    worker = site.worker("--limit", "1")
    site.wait_for(1, "applied")
    site.sql("UPDATE shop_jobs SET token = 1, lease_until = lease_until + 600")
    site.file("go-on", "")

    assert "lost its lease" in worker.finish()
    assert stocks() == {}


def test_an_import_commits_under_snapshot_isolation_while_it_shows_its_progress(make_site, stocked):
    site = stocked(make_site("mysql"))
    site.file("watch-imports", "")
    start_import("stock", site.file("stock.csv", "ref,stock\nBOWL,1\n"))
    # The default from MariaDB 11.6 on.
    strict = "?init_command=SET innodb_snapshot_isolation=ON"
    worker = site.worker("--until-empty", DATABASE_URL=site.settings["DATABASE_URL"] + strict)
    site.wait_for(1, "applied")
    wait_until(lambda: find_transfer(2).progress == 1)
    site.file("go-on", "")
    worker.finish()

    assert stocks() == {"BOWL": 1} and site.failed() == []


def test_an_import_whose_command_was_killed_reads_as_failed(inline_site, stocked):
    site = stocked(inline_site)
    site.file("watch-imports", "")
    command = site.command("import", "stock", str(site.file("stock.csv", "ref,stock\nBOWL,1\n")))
    site.wait_for(1, "applied")
    wait_until(lambda: (find_transfer(2).state, find_transfer(2).progress) == ("running", 1))
    command.kill()
    command.wait()
    os.utime(site.folder / "var/data-transfer/running/2", (0, 0))

    assert find_transfer(2).state == "failed" and "interrupted" in find_transfer(2).reason


def test_only_a_replay_starts_a_failed_transfer_again(catalog):
    start_import("stock", catalog.file("stock.csv", "ref,stock\nBOWL,1\n"))
    catalog.sql("UPDATE shop_transfers SET state = 'failed', reason = 'No.' WHERE id = 2")
    catalog.drain()
    assert stocks() == {} and "failed meanwhile" in catalog.failed()[0]["reason"]


def test_a_job_whose_row_is_gone_fails_for_good(catalog):
    start_import("stock", catalog.file("stock.csv", "ref,stock\nBOWL,1\n"))
    catalog.sql("DELETE FROM shop_transfers")
    catalog.drain()
    assert "does not exist" in catalog.failed()[0]["reason"]


def test_without_a_queue_a_failure_is_recorded_and_not_raised(inline_site, stocked):
    site = stocked(inline_site)
    for name in ("watch-imports", "fail-import"):
        site.file(name, "")
    transfer = start_import("stock", site.file("stock.csv", "ref,stock\nBOWL,1\n"))
    assert (transfer.state, transfer.file, stocks()) == ("failed", None, {})


def test_the_purge_keeps_to_its_ages_and_to_its_own_folders(catalog):
    site = catalog
    outside = site.file("var/precious.csv", "x")
    shop.transfers.start_export("stock", "stock.csv")
    site.drain()
    export = find_transfer(2).file
    site.sql("UPDATE shop_transfers SET path = '../precious.csv', finished_at = 0 WHERE id = 1")
    site.sql("UPDATE shop_transfers SET finished_at = finished_at - 86401 WHERE id = 2")
    os.utime(site.file("var/data-transfer/import/extracted-x/table", "x").parent, (0, 0))
    site.shop("schedule", "run", "maintenance-purge")

    assert outside.exists() and not export.exists()
    assert list((site.folder / "var/data-transfer/import").iterdir()) == []
    assert (find_transfer(1), find_transfer(2).state) == (None, "done")


class Stay(Schema):
    arrives = fields.Date(required=True)
    leaves = fields.Date(required=True)

    @validates_schema
    def in_order(self, stay, **_):
        if stay["leaves"] < stay["arrives"]:
            raise ValidationError("It leaves before it arrives.")


def test_a_modules_own_schema_keeps_its_hooks(site):
    applied = []
    importer("stays", schema=Stay)(lambda session, rows: applied.extend(row.values for row in rows))
    file = site.file(
        "stays.csv",
        "arrives,leaves\n24.12.2026,2026-12-26\n2026-02-02,2026-01-01\n01/02/2026,2026-12-01\n",
    )
    errors = site.json("import", "stays", file, code=1)["errors"]

    assert [str(stay["arrives"]) for stay in applied] == ["2026-12-24"]
    assert "before it arrives" in errors[0]["reason"] and "ambiguous" in errors[1]["reason"]


def test_a_small_workbook_with_a_far_cell_is_refused_before_it_is_read(catalog):
    book = workbook({"A1": ["ref", "title"], "A2": ["A", "Mug"], "S1048576": ["x"]})
    refusal = catalog.shop("import", "products", catalog.file("a.xlsx", book), code=1)
    assert "nearly all are empty" in refusal.output
