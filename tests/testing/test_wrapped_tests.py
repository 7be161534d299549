"""The fixture in a suite that wraps each test in a transaction."""

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import shop
from tests.support.steered import count_up


@pytest.fixture
def session(sql_site):
    read_counter = sql_site.make_counter()
    with sql_site.runtime.database.engine.connect() as connection:
        wrapping = connection.begin()
        if sql_site.backend == "sqlite":
            connection.exec_driver_sql("BEGIN")
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            yield session
        wrapping.rollback()
    assert read_counter() == 0 and shop.setting("colour") is None


def test_jobs_appear_and_see_the_tests_rows_and_nothing_outlasts_it(session, jobs):
    shop.set_setting("colour", "red")
    session.execute(sa.text("UPDATE counter SET total = 10"))
    count_up.using(session).send(2)
    session.commit()
    count_up.using(session).send(100)
    session.rollback()
    count_up.send(1)

    assert jobs.drain() == 2 and shop.setting("colour") == "red"
    assert session.scalar(sa.text("SELECT total FROM counter")) == 13
