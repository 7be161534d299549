import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shop.brokers.claims import Line
from shop.brokers.sql import claiming, postgresql, table
from shop.brokers.sql.polling import QueuePoller
from shop.catalog.models import Base
from shop.db import schema, tables
from shop.limits.waits import blockages
from tests.support.jobs import work
from tests.support.site import ROOT


def test_the_migrations_equal_the_declared_tables(sql_site):
    ignored = ("shop_alembic", *tables.RETIRED)
    options = {"include_name": lambda name, *_: not (name or "").startswith(ignored)}
    with sql_site.runtime.database.read() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, [tables.metadata, Base.metadata]) == []
        assert all(name.startswith("shop_") for name in sa.inspect(connection).get_table_names())
    assert "up to date" in sql_site.shop("migrate").stdout


def test_the_known_revisions_are_the_newest_files():
    newest = {
        name: max((ROOT / "migrations" / name).glob("0*.py")).name[:4] for name in schema.REVISIONS
    }
    assert newest == schema.REVISIONS


def test_a_missing_schema_asks_for_migrate_and_is_not_created(site):
    url = f"sqlite:///{site.folder}/absent.db"
    assert "run `shop migrate`" in site.worker(DATABASE_URL=url).finish(1)
    assert not (site.folder / "absent.db").exists()


def test_a_host_that_leaves_the_catalog_out_gets_none_of_its_tables(make_site):
    site = make_site("sqlite", SHOP_MODULES="")
    assert site.sql("SELECT name FROM sqlite_master WHERE name LIKE '%product%'") == []
    assert "No export" in site.shop("export", "stock", "--output", "-", code=2).stderr


def plan_of(connection, sql, values=()):
    explain = "EXPLAIN QUERY PLAN" if connection.dialect.name == "sqlite" else "EXPLAIN"
    # As tuples, since a row's own text is cut short.
    return str(list(map(tuple, connection.exec_driver_sql(f"{explain} {sql}", values))))


def test_the_claim_and_the_poll_stay_on_their_index_with_no_sort(sql_site):
    work.send_many((str(number),) for number in range(3000))
    claim = claiming.DUE.params(row_name="async", lane_name="", level=0, count=100)
    for query in (claim, QueuePoller(["async"]).query):
        with sql_site.runtime.database.read() as connection:
            sql = query.compile(connection, compile_kwargs={"literal_binds": True})
            plan = plan_of(connection, sql)

        assert table.INDEX in plan
        assert not any(slow in plan for slow in ("Sort", "filesort", "TEMP B-TREE", "Seq Scan")), (
            plan
        )


def test_the_count_of_blocked_jobs_reads_no_other_row(sql_site):
    work.send_many((str(number),) for number in range(3000))
    asked = []
    with sql_site.runtime.database.read() as connection:
        sa.event.listen(connection, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
        assert list(blockages(sql_site.runtime, connection)) == []
        assert table.INDEX in plan_of(connection, *asked[-1])


def test_a_stale_holder_can_neither_finish_retry_nor_renew(sql_site):
    work.send("a")
    terms = sql_site.runtime.queues.named("async").terms
    with sql_site.runtime.database.write() as connection:
        (stale,) = claiming.claim_due(connection, "async", 1, terms, Line())
        table.release(connection, [stale])
        (holder,) = claiming.claim_due(connection, "async", 1, terms, Line())

        assert table.finish(connection, [stale]) == table.renew(connection, [stale], terms) == 0
        assert not table.reschedule(connection, stale, 0, {})
        assert table.finish(connection, [holder]) == 1


@pytest.mark.parametrize("change", ["deaths = 1", "body = repeat('x', 9000)::bytea"])
def test_a_claim_in_one_trip_leaves_crashed_and_large_jobs_to_the_other(make_site, change):
    site = make_site("postgresql")
    work.send_many([("a",), ("b",), ("c",)])
    site.sql(f"UPDATE shop_jobs SET {change} WHERE id = 3")
    database, terms = site.runtime.database, site.runtime.queues.named("async").terms

    assert postgresql.claim_in_one_trip(database, "async", 3, terms, Line(), 0) == []
    assert [
        each.row_id for each in postgresql.claim_in_one_trip(database, "async", 2, terms, Line(), 0)
    ] == [
        1,
        2,
    ]
