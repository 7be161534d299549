import json

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import shop
from tests.support.jobs import work
from tests.support.servers import DATABASES


@pytest.fixture(params=[(queue, name) for queue in (True, False) for name in DATABASES], ids=str)
def site(request, make_site):
    has_queue, database = request.param
    return make_site(database if has_queue else "none", database)


def jobs_of(site):
    bodies = [
        bytes(body).decode() for (body,) in site.sql("SELECT body FROM shop_jobs ORDER BY id")
    ]
    return site.keys() + [json.loads(body)["args"][0] for body in bodies]


@pytest.mark.parametrize("open_owner", [Session, sa.Engine.connect])
def test_a_job_follows_the_callers_own_transaction_and_savepoints(site, open_owner):
    with open_owner(site.runtime.database.engine) as owner:
        work.using(owner).send("rolled back")
        owner.rollback()
        work.using(owner).send("first")
        with owner.begin_nested():
            work.using(owner).send("kept")
        savepoint = owner.begin_nested()
        work.using(owner).send_many([("undone",)])
        savepoint.rollback()
        assert site.keys() == []
        owner.commit()
        work.using(owner).send("never committed")

    assert jobs_of(site) == ["first", "kept"]


def test_a_savepoint_that_comes_first_is_undone_with_its_transaction(site):
    with Session(site.runtime.database.engine) as session:
        with session.begin_nested():
            work.using(session).send("in a savepoint")
        session.rollback()
    with pytest.raises(KeyError), shop.transaction():
        with shop.transaction():
            work.send("nested")
        raise KeyError

    assert jobs_of(site) == []


def test_a_plain_send_does_not_join_a_session_that_only_reads(site):
    with Session(site.runtime.database.engine) as session:
        session.execute(sa.text("SELECT count(*) FROM shop_settings")).all()
        work.send("alone")
    assert jobs_of(site) == ["alone"]


def test_without_a_queue_all_jobs_run_after_the_commit_and_the_first_error_is_raised(inline_site):
    with pytest.raises(ValueError, match="first"), shop.transaction():
        shop.set_setting("committed", "yes")
        work.send_many([("a", "fail", "first"), ("b", "fail", "second"), ("c",)])

    assert inline_site.keys() == ["a", "b", "c"] and shop.setting("committed") == "yes"


def test_a_session_on_another_database_is_refused(inline_site):
    with pytest.raises(shop.ShopError, match="another database"):
        work.using(Session(sa.create_engine("sqlite:///other.db"))).send("a")


def test_on_sqlite_a_send_blocked_by_the_callers_own_write_says_so(make_site):
    with make_site("sqlite").runtime.database.engine.connect() as connection:
        connection.execute(sa.text("INSERT INTO shop_settings VALUES ('a', 'b')"))
        with pytest.raises(shop.ShopError, match=r"own open transaction.*using\(session\)"):
            work.send("blocked")


@pytest.mark.parametrize("open_owner", [Session, sa.Engine.connect])
def test_without_a_queue_no_job_runs_when_postgresql_turns_a_commit_into_a_rollback(
    make_site, open_owner
):
    site = make_site("none", "postgresql")
    with open_owner(site.runtime.database.engine) as owner:
        work.using(owner).send("rolled back")
        with pytest.raises(sa.exc.DBAPIError):
            owner.execute(sa.text("SELECT 1 / 0"))
        owner.commit()

    assert site.keys() == []
