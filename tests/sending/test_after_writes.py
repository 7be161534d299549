"""A plain `send`, and `shop.transaction()`, beside the host's own Session."""

import asyncio
import gc
import json
import secrets
import threading
import traceback

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.ext.horizontal_shard import ShardedSession
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import shop
from shop.host import after_writes
from tests.support.jobs import work
from tests.support.ledger import SECRET
from tests.support.site import wait_until
from tests.support.steered import all_done, remind


class Base(DeclarativeBase):
    pass


class Setting(Base):
    __tablename__ = "shop_settings"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str] = mapped_column(default="")


WRITES = {
    "pending": lambda session: session.add(Setting(name="a")),
    "flushed": lambda session: (session.add(Setting(name="a")), session.flush()),
    "after a comment": lambda session: session.execute(
        sa.text("/* checkout */ -- step 2\n INSERT INTO shop_settings VALUES ('a', '')")
    ),
    "past the Session": lambda session: session.connection().exec_driver_sql(
        "INSERT INTO shop_settings VALUES ('a', '')"
    ),
}


def count(site, table="shop_jobs"):
    with site.runtime.database.read() as connection:
        return connection.scalar(sa.text(f"SELECT count(*) FROM {table}"))


def queued(site):
    with site.runtime.database.read() as connection:
        bodies = connection.scalars(sa.text("SELECT body FROM shop_jobs ORDER BY id"))
        return [json.loads(bytes(body))["args"][-1] for body in bodies]


def test_the_job_waits_for_the_transaction_and_is_sent_once_however_that_ends(any_site):
    site, sent = any_site, 0
    for write in WRITES.values():
        for end in (Session.rollback, Session.close, Session.commit):
            site.sql("DELETE FROM shop_settings")
            with Session(site.runtime.database.engine) as session:
                write(session)
                work.send("a")
                assert site.stats()["waiting"] == sent
                end(session)
                assert site.stats()["waiting"] == (sent := sent + 1)


def test_it_outlasts_a_savepoint_and_an_error(sql_site):
    with Session(sql_site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        savepoint = session.begin_nested()
        work.send("in a savepoint")
        savepoint.rollback()
        session.commit()
        session.add(Setting(name="b"))
        session.flush()
        with pytest.raises(sa.exc.IntegrityError):
            WRITES["past the Session"](session)
        work.send("after an error")
    assert count(sql_site) == 2


@pytest.mark.parametrize("end", [Session.commit, Session.rollback])
def test_sends_keep_their_order_past_a_savepoint_and_a_second_session(sql_site, end):
    engine = sql_site.runtime.database.engine
    with Session(engine) as session, Session(engine) as second:
        WRITES["flushed"](session)
        savepoint = session.begin_nested()
        work.send("created")
        savepoint.rollback()
        work.send("paid")
        second.add(Setting(name="b"))
        work.send("packed")
        second.close()
        work.send("shipped")
        work.using(session).send("tied")
        end(session)
    tied = ["tied"] * (end is Session.commit)
    assert queued(sql_site) == ["created", "paid", "packed", "shipped", *tied]


@pytest.mark.parametrize("end", [Session.commit, Session.rollback])
def test_a_cancel_finds_the_job_that_was_sent_before_it(sql_site, end):
    with Session(sql_site.runtime.database.engine) as session:
        WRITES["pending"](session)
        remind.send(1, "cancelled")
        remind.cancel(cart_id=1)
        with shop.batch() as batch:
            work.send("cancelled with its batch")
        assert shop.cancel_batch(batch.id)
        remind.send(2, "kept")
        end(session)
    assert queued(sql_site) == ["kept"]


def replace_reminder(text):
    remind.send_with_options(args=(1, text), replace=True)


CLASHES = {
    "a send after a cancel": (lambda: remind.cancel(cart_id=1), lambda: remind.send(1, "later")),
    "a cancel after a send": (lambda: remind.send(1, "earlier"), lambda: remind.cancel(cart_id=1)),
    "two replacements": (lambda: replace_reminder("earlier"), lambda: replace_reminder("later")),
}


@pytest.mark.parametrize("clash", CLASHES)
def test_another_transaction_cannot_overtake_what_waits_with_its_key(site, clash):
    earlier, later = CLASHES[clash]
    with Session(site.runtime.database.engine) as session:
        WRITES["pending"](session)
        work.send("first")
        earlier()
        with pytest.raises(shop.ShopError, match="Commit that Session first"), shop.transaction():
            later()
        with shop.transaction():
            remind.send(2, "another key")
    assert queued(site)[:2] == ["another key", "first"] and "later" not in queued(site)


def test_the_sessions_own_transaction_takes_in_only_what_it_would_overtake(make_site):
    site = make_site("postgresql")
    remind.send(1, "stored")
    with Session(site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        replace_reminder("replaced")
        work.using(session).send("tied")
        # A plain cancel would wait for ever for a row that this Session had locked.
        assert site.sql("SELECT count(*) FROM (SELECT FROM shop_jobs FOR UPDATE NOWAIT) j") == [
            (1,)
        ]
        remind.using(session).send_with_options(args=(1, "last"), replace=True)
        session.commit()
    assert queued(site) == ["tied", "last"]


@pytest.mark.parametrize("write", ["pending", "flushed"])
def test_it_waits_for_the_commit_of_each_of_a_sessions_binds(site, write):
    Base.metadata.create_all(other := sa.create_engine("sqlite:///other.db"))
    inserts = []
    sa.event.listen(other, "commit", lambda _: inserts.append("the other commit"))
    with Session(engine := site.runtime.database.engine, binds={Setting: other}) as session:
        sa.event.listen(engine, "commit", lambda _: inserts.append("a commit with the job"))
        WRITES[write](session)
        work.send("a")
        session.commit()
    assert inserts == ["the other commit"] and queued(site) == ["a"]


def test_it_follows_the_commit_of_a_session_with_shards(site):
    choosers = {
        "shard_chooser": lambda *_, **__: "only",
        "identity_chooser": lambda *_, **__: ["only"],
        "execute_chooser": lambda *_: ["only"],
    }
    with ShardedSession(shards={"only": site.runtime.database.engine}, **choosers) as session:
        WRITES["flushed"](session)
        work.send("a")
        session.commit()
    assert count(site) == count(site, "shop_settings") == 1


def test_it_follows_the_commit_of_a_role_that_may_not_write_jobs(make_site):
    site, role = make_site("postgresql"), f"shop_test_{secrets.token_hex(6)}"
    with Session(site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        session.execute(sa.text(f"CREATE ROLE {role}"))
        session.execute(sa.text(f"SET LOCAL ROLE {role}"))
        work.send("a")
        session.commit()
    site.sql(f"DROP ROLE {role}")
    assert count(site) == count(site, "shop_settings") == 1


def test_an_error_in_the_hosts_transaction_quotes_no_argument(site):
    site.sql("CREATE TRIGGER no BEFORE INSERT ON shop_jobs BEGIN SELECT RAISE(FAIL, 'no'); END")
    engine = sa.create_engine(site.runtime.database.engine.url)
    with Session(engine) as session, pytest.raises(shop.ShopError) as raised:
        work.using(session).send(SECRET)
    assert "[parameters" not in "".join(traceback.format_exception(raised.value))


def test_it_is_sent_once_though_an_earlier_listener_of_the_commit_raises(site):
    site.declare("")
    code = """if True:
        import contextlib, os, sqlalchemy as sa, sqlalchemy.orm
        sa.event.listen(sa.orm.Session, "after_commit", lambda _: 1 / 0)
        from tests.support.jobs import work
        engine = sa.create_engine(os.environ["DATABASE_URL"])
        with contextlib.suppress(ZeroDivisionError), sa.orm.Session(engine) as session:
            session.execute(sa.text("INSERT INTO shop_settings VALUES ('a', '')"))
            work.send("a")
            session.commit()"""
    site.python("-c", code, SHOP_MODULES="tests.support.jobs").finish()
    assert count(site) == count(site, "shop_settings") == 1


def test_a_forked_child_neither_waits_for_its_parents_session_nor_pays_for_it(make_site):
    site = make_site("postgresql")
    code = """if True:
        import os, sys, sqlalchemy as sa, sqlalchemy.orm
        from tests.support.jobs import work
        session = sa.orm.Session(sa.create_engine("sqlite://"))
        session.execute(sa.text("CREATE TABLE notes (text)"))
        session.execute(sa.text("INSERT INTO notes VALUES ('a')"))
        work.send("the parent's")
        if not os.fork():
            work.send("the child's")
            session.close()
            sys.exit()
        os.wait()
        session.commit()"""
    site.python("-c", code).finish()
    assert queued(site) == ["the child's", "the parent's"]


def test_a_forked_child_that_exits_leaves_its_parents_session_open(make_site):
    site = make_site("sqlite")
    code = """if True:
        import os, pathlib, sys, sqlalchemy as sa, sqlalchemy.orm
        from tests.support.jobs import work
        session = sa.orm.Session(sa.create_engine("sqlite://"))
        session.close = pathlib.Path("closed").touch
        session.execute(sa.text("CREATE TABLE notes (text)"))
        session.execute(sa.text("INSERT INTO notes VALUES ('a')"))
        work.send("the parent's")
        if not os.fork():
            sys.exit()
        os.wait()
        session.commit()"""
    site.python("-c", code).finish()
    assert queued(site) == ["the parent's"] and not (site.folder / "closed").exists()


def test_a_cancel_finds_the_job_of_a_session_that_was_just_collected(site, monkeypatch):
    WRITES["pending"](session := Session(site.runtime.database.engine))
    remind.send(1, "cancelled")
    write, join, is_awaited = after_writes._write_each, threading.Thread.join, threading.Event()
    monkeypatch.setattr(
        after_writes, "_write_each", lambda owed: is_awaited.wait(30) and write(owed)
    )
    monkeypatch.setattr(threading.Thread, "join", lambda it, _: is_awaited.set() or join(it))
    del session
    gc.collect()
    assert remind.cancel(cart_id=1) == 1 and queued(site) == []
    monkeypatch.undo()


def test_a_collected_sessions_job_may_wait_for_the_lock_of_the_next_sender(site):
    WRITES["pending"](dropped := Session(site.runtime.database.engine))
    work.send("first")
    with Session(site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        del dropped
        gc.collect()
        work.send("second")
        session.commit()
    wait_until(lambda: count(site) == 2)


def test_it_is_sent_once_though_a_commit_is_tried_again_after_a_later_send_failed(site):
    refusal = "WHEN NEW.actor LIKE '%remind' BEGIN SELECT RAISE(ABORT, 'no'); END"
    site.sql(f"CREATE TRIGGER no BEFORE INSERT ON shop_jobs {refusal}")
    with Session(site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        work.send("first")
        remind.send(1, "second")
        with pytest.raises(shop.ShopError):
            session.commit()
        session.execute(sa.text("DROP TRIGGER no"))
        session.commit()
    assert queued(site) == ["first", "second"]


def test_a_waiting_checkpoint_does_not_fail_a_commit_under_repeatable_read(make_site):
    site = make_site("postgresql")
    site.declare(
        FANNING_OUT
        + """
    @shop.actor(retry_delays=[])
    def stepping():
        job, engine = shop.current_job(), current_runtime().database.engine
        job.checkpoint(1)
        with Session(engine.execution_options(isolation_level="REPEATABLE READ")) as session:
            session.execute(sa.text("SELECT 1"))
            job.checkpoint(2)
            session.execute(sa.text("INSERT INTO shop_settings VALUES ('report', '')"))
            child.send(0)
            job.checkpoint(3)
            session.commit()
    """
    )
    site.send("host.stepping")
    site.drain()
    assert site.failed() == [] and site.keys() == [0]


def test_a_stream_of_the_sessions_rows_is_not_cut_short(make_site):
    site = make_site("mysql")
    numbers = sa.text("SELECT seq FROM seq_1_to_2500").execution_options(yield_per=100)
    with Session(site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        assert work.send_many((str(n),) for n in session.scalars(numbers)) == 2500
        session.commit()
        with pytest.raises(shop.ShopError, match="streaming"):
            work.using(session).send_many((str(n),) for n in session.scalars(numbers))
    assert count(site) == 2500


def test_a_loop_of_sends_looks_at_the_changed_objects_once(site, monkeypatch):
    with Session(site.runtime.database.engine) as session:
        session.add_all(rows := [Setting(name=str(number)) for number in range(50)])
        session.flush()
        looks, is_modified = [], session.is_modified
        monkeypatch.setattr(
            session, "is_modified", lambda row: looks.append(row) or is_modified(row)
        )
        for row in rows:
            row.value = "new"
            work.send(row.name)
        assert len(looks) == 1
        session.commit()
    assert count(site) == 50


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_it_waits_for_the_connection_that_a_session_is_bound_to(sql_site, end):
    with sql_site.runtime.database.engine.connect() as connection:
        connection.begin()
        with Session(connection) as session:
            WRITES["flushed"](session)
            work.send("a")
            session.commit()
        assert queued(sql_site) == []
        getattr(connection, end)()
    assert queued(sql_site) == ["a"]


def test_it_waits_under_gevent_that_was_patched_in_after_the_import(site):
    code = """if True:
        import os, sqlalchemy as sa, sqlalchemy.orm
        from tests.support.jobs import work
        import gevent.monkey; gevent.monkey.patch_thread()
        with sa.orm.Session(sa.create_engine(os.environ["DATABASE_URL"])) as session:
            session.execute(sa.text("INSERT INTO shop_settings VALUES ('a', '')"))
            work.send("a")"""
    site.python("-c", code).finish()
    assert count(site) == 1


def test_a_batch_waits_for_the_jobs_that_wait_for_a_session(site):
    Base.metadata.create_all(engine := sa.create_engine("sqlite:///other.db"))
    with Session(engine) as session:
        WRITES["flushed"](session)
        with shop.batch(then=all_done.message("then")) as batch:
            work.send("a")
        assert queued(site) == [] and shop.find_batch(batch.id).state == "open"
    assert queued(site) == ["a"] and shop.find_batch(batch.id).state == "running"


def test_it_is_sent_once_beside_a_session_that_it_cannot_join(make_site):
    site = make_site("postgresql")
    engine = site.runtime.database.engine
    with Session(engine.execution_options(isolation_level="AUTOCOMMIT")) as session:
        WRITES["pending"](session)
        work.send("autocommit")

    async def check_out():
        its_engine = create_async_engine(engine.url, poolclass=sa.NullPool)
        async with AsyncSession(its_engine) as session:
            await session.execute(
                sa.text("WITH a AS (SELECT 'a', '') INSERT INTO shop_settings SELECT * FROM a")
            )
            work.send("async")
            assert queued(site) == ["autocommit"]
            await session.commit()

    asyncio.run(check_out())
    assert queued(site) == ["autocommit", "async"] and count(site, "shop_settings") == 1


def test_a_session_that_a_request_leaves_open_holds_no_job_back(site):
    app, engine, kept = site.runtime.app, site.runtime.database.engine, []

    @app.get("/<how>")
    def view(how):
        if how != "plain":
            WRITES["pending"](session := Session(engine))
        if how == "kept":
            kept.append(session)
        else:
            work.send(how)
        return ""

    gc.disable()
    try:
        for how in ("dropped", "kept", "plain"):
            assert app.test_client().get(how).status_code == 200
            assert queued(site) == ["dropped", "plain"][: 1 + (how == "plain")]
    finally:
        gc.enable()


FANNING_OUT = """
    import sqlalchemy as sa
    from sqlalchemy.orm import Session
    from shop.host.runtime import current_runtime

    @shop.actor
    def child(number: int):
        note("start", number)

    @shop.actor
    def parent(using_another: bool):
        job, engine = shop.current_job(), current_runtime().database.engine
        session, is_first_run = Session(engine), not os.path.exists("crashed")
        session.execute(sa.text("INSERT INTO shop_settings VALUES ('report', '')"))
        while (number := job.cursor or 0) < 4:
            child.send(number)
            job.checkpoint(number + 1, using=Session(engine) if using_another else None)
            if number == 2 and is_first_run:
                open("crashed", "w").close()
                os._exit(9)
"""


def test_a_checkpoint_is_never_committed_ahead_of_the_jobs_sent_before_it(sql_site):
    site = sql_site
    site.declare(FANNING_OUT)
    site.send("host.parent", False)
    site.worker().finish(9)
    site.sql("UPDATE shop_jobs SET available_at = 0")
    site.worker()
    site.wait_for(4)
    assert sorted(site.keys()) == [0, 1, 2, 3] and site.failed() == []


def test_no_checkpoint_is_saved_past_a_waiting_send_that_fails(site):
    site.declare(
        FANNING_OUT
        + """
    @shop.actor
    def sending():
        job = shop.current_job()
        with Session(current_runtime().database.engine) as session:
            session.execute(sa.text("INSERT INTO shop_settings VALUES ('report', '')"))
            child.send(0)
            job.checkpoint(1)
    """
    )
    site.send("host.sending")
    site.sql("CREATE TRIGGER no BEFORE INSERT ON shop_jobs BEGIN SELECT RAISE(FAIL, 'no'); END")
    assert "2 write(s) of jobs, which waited" in site.drain("--limit", "1")
    assert site.sql("SELECT 1 FROM shop_job_records WHERE cursor_value IS NOT NULL") == []


def test_a_job_is_not_done_before_what_it_sent_beside_a_dropped_session(make_site):
    site = make_site("postgresql")
    site.declare(
        FANNING_OUT
        + """
    @shop.actor
    def careless():
        session = Session(current_runtime().database.engine)
        session.execute(sa.text("INSERT INTO shop_settings VALUES ('report', '')"))
        with shop.batch(then=child.message(2)):
            child.send(1)
    """
    )
    site.send("host.careless")
    site.worker()
    site.wait_for(2)
    assert site.keys() == [1, 2]


def test_an_async_job_keeps_its_debts_from_one_thread_to_the_next(make_site):
    site = make_site("postgresql")
    site.declare(
        FANNING_OUT
        + """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context
    from sqlalchemy.orm import scoped_session

    scoped = scoped_session(
        lambda: Session(current_runtime().database.engine), lambda: shop.current_job()
    )

    def write_and_send():
        scoped.execute(sa.text("INSERT INTO shop_settings VALUES ('report', '')"))
        child.send(0)

    def note_the_tables():
        with current_runtime().database.read() as connection:
            rows = "SELECT count(*) FROM shop_jobs UNION ALL SELECT count(*) FROM shop_job_records"
            note("seen", sum(connection.scalars(sa.text(rows))))

    @shop.actor
    async def stepping():
        look = lambda: scoped.execute(sa.text("SELECT 1"))
        save = lambda: shop.current_job().checkpoint(1)
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
            steps = (look, write_and_send, save, note_the_tables)
            for pool, step in zip((one, other, one, one), steps):
                await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, step)
    """
    )
    site.send("host.stepping")
    site.drain()
    assert site.keys("seen") == [1] and site.keys() == [0]


def test_a_checkpoint_in_another_transaction_is_refused_meanwhile(site):
    site.declare(FANNING_OUT)
    site.send("host.parent", True)
    site.drain()
    assert "Commit that Session first" in site.failed()[0]["reason"] and site.keys() == [0]


@pytest.mark.parametrize("when", ["work.send('a')", "event.listen(session, 'before_commit', send)"])
def test_it_is_committed_together_with_the_write(site, when):
    site.declare("")
    code = f"""
        from sqlalchemy import create_engine, event, text
        from sqlalchemy.orm import Session
        session = Session(create_engine(os.environ["DATABASE_URL"]))
        event.listen(session, "after_commit", lambda _: os._exit(0))
        session.execute(text("INSERT INTO shop_settings VALUES ('a', '')"))
        from tests.support.jobs import work
        send = lambda _: work.send("a")
        {when}
        session.commit()
    """
    site.run(code, SHOP_MODULES="tests.support.jobs")
    assert count(site) == count(site, "shop_settings") == 1


def test_it_is_sent_though_the_session_is_dropped_or_left_open(site):
    session = Session(site.runtime.database.engine)
    WRITES["flushed"](session)
    work.send("dropped")
    del session
    wait_until(lambda: gc.collect() >= 0 and count(site) == 1)
    code = """if True:
        import os, sqlalchemy as sa, sqlalchemy.orm
        from tests.support.jobs import work
        session = sa.orm.Session(sa.create_engine(os.environ["DATABASE_URL"]))
        session.execute(sa.text("INSERT INTO shop_settings VALUES ('a', '')"))
        work.send("left open")"""
    site.python("-c", code).finish()
    assert (count(site), count(site, "shop_settings")) == (2, 0)


def test_it_waits_for_a_session_on_another_database(site):
    Base.metadata.create_all(engine := sa.create_engine("sqlite:///other.db"))
    with Session(engine) as session:
        WRITES["flushed"](session)
        work.send("a")
        assert count(site) == 0
    assert count(site) == 1


def test_with_no_queue_it_runs_at_once(inline_site):
    with Session(inline_site.runtime.database.engine) as session:
        WRITES["flushed"](session)
        work.send("a")
        assert inline_site.keys() == ["a"]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_the_hosts_session_in_a_block_raises_and_nothing_commits(site, write):
    with Session(site.runtime.database.engine) as session:
        with pytest.raises(shop.ShopError, match=r"using\(db.session\)"), shop.transaction():
            work.send("a")
            WRITES[write](session)
        session.commit()
    assert count(site) == count(site, "shop_settings") == 0


@pytest.mark.parametrize("how", ["search_path", "schema_translate_map"])
def test_a_tenants_session_can_send(make_site, how):
    site = make_site("postgresql")
    site.sql("CREATE SCHEMA north")
    site.sql("CREATE TABLE north.notes (text TEXT)")
    # As in a new process, whose first use of the database is that send.
    site.configure()
    engine = site.runtime.database.engine
    if how == "schema_translate_map":
        engine = engine.execution_options(schema_translate_map={None: "north"})
    notes = sa.Table("notes", sa.MetaData(), sa.Column("text", sa.Text))
    with Session(engine) as session, session.begin():
        if how == "search_path":
            session.execute(sa.text("SET LOCAL search_path = north"))
        work.using(session).send("a")
        work.using(session).send_many([("b",), ("c",)])
        session.execute(sa.insert(notes).values(text="still the tenant's"))
    assert count(site) == 3
