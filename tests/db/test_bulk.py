import enum

import pytest
import sqlalchemy as sa

import shop
from shop.transfers import update_rows


class Code(sa.TypeDecorator):
    impl = sa.String(5)
    cache_ok = True


Colour = enum.Enum("Colour", "red blue")


@pytest.fixture
def stored_after_update(make_site):
    make_site("postgresql")

    def update(kind, values):
        columns = sa.Column("id", sa.Integer, primary_key=True), sa.Column("value", kind)
        table = sa.Table("things", sa.MetaData(), *columns)
        with shop.transaction() as session:
            table.metadata.create_all(session.connection())
            session.execute(sa.insert(table), [{"id": number} for number in range(len(values))])
            rows = [{"id": number, "value": value} for number, value in enumerate(values)]
            assert update_rows(session, table, rows) == len(values)
            return list(session.scalars(sa.select(table.c.value).order_by(table.c.id)))

    return update


@pytest.mark.parametrize("kind", [sa.Unicode(5), sa.VARCHAR(5), sa.CHAR(5), Code()], ids=repr)
def test_a_text_that_is_too_long_is_refused_and_never_cut(stored_after_update, kind):
    with pytest.raises(sa.exc.DataError, match="too long"):
        stored_after_update(kind, ["abcdefghij"])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (sa.Text(collation="C"), ["a", None]),
        (sa.Double(), [1, 2.5, None]),
        (sa.ARRAY(sa.Integer), [[1, 2], [3]]),
        (sa.Enum(Colour), [Colour.red, None]),
    ],
    ids=str,
)
def test_a_hosts_own_column_types_are_stored_as_given(stored_after_update, kind, values):
    assert stored_after_update(kind, values) == values
