import pytest
from hypothesis import given
from hypothesis import strategies as st

from shop import ShopError
from shop.actors.mail.mailer import parse_mailer
from shop.brokers.dsn import check_distinct, parse_dsn, queue_from_settings
from shop.config import Config
from shop.db.urls import parse_url


def test_the_environment_wins_over_env_local_which_wins_over_env(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("SHOP_A=env\nSHOP_B=env\nSHOP_C=env\n")
    (tmp_path / ".env.local").write_bytes(b"\xef\xbb\xbfSHOP_B=local\r\nSHOP_C=local\r\n")
    monkeypatch.setenv("SHOP_C", "real")
    config = Config()

    assert [config.get(f"SHOP_{name}") for name in "ABC"] == ["env", "local", "real"]
    assert config.environment == "prod"


@pytest.mark.parametrize(
    ("dsn", "queue", "address"),
    [
        ("doctrine://default?auto_setup=0", "async_heavy", "sql://default?queue_name=async_heavy"),
        ("redis://cache:6379/messages", "async_heavy", "redis://cache:6379/0/messages_heavy"),
        ("redis://cache/3", "async", "redis://cache:6379/3/messages"),
        (
            "rediss://user:p%40ss@cache/shop?dbindex=2",
            "mailing",
            "redis://cache:6379/2/shop_mailing",
        ),
        ("amqp://user:secret@mq/%2f/shop", "async_heavy", "amqp://mq:5672/%2f/shop_heavy"),
        ("amqps://user:secret@mq/live", "async", "amqp://mq:5671/live/messages"),
        ("sync://", "async", "no queue"),
    ],
)
def test_each_queue_derives_its_place_from_the_main_dsn(dsn, queue, address):
    assert str(queue_from_settings(queue, Config({"MESSENGER_TRANSPORT_DSN": dsn}))) == address


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        ("sql://reporting", "default"),
        ("kafka://host", "no known transport"),
        ("sql://default?redeliver_timout=5", 'Did you mean "redeliver_timeout"'),
        ("amqp://user:sec/ret@mq/%2f", "percent-encode"),
    ],
)
def test_a_wrong_dsn_names_its_cause_and_not_its_password(dsn, cause):
    with pytest.raises(ShopError, match=cause) as refusal:
        parse_dsn(dsn)
    assert "sec/" not in str(refusal.value)


def test_two_queues_cannot_share_a_place():
    config = Config(
        {
            "MESSENGER_TRANSPORT_DSN": "redis://localhost/a",
            "MESSENGER_HEAVY_TRANSPORT_DSN": "redis://127.0.0.1/a",
        }
    )
    with pytest.raises(ShopError, match="same place"):
        check_distinct([queue_from_settings(queue, config) for queue in ("async", "async_heavy")])


_PIECES = [
    *":/@?&=[]%#.",
    "default",
    "0",
    "99999",
    "%2f",
    "dbindex=",
    "redeliver_timeout=",
    "nan",
    "²",
]
urls = st.builds(
    lambda scheme, pieces: scheme + "".join(pieces),
    st.sampled_from(["", "sql://", "redis://", "amqps://", "smtp://", "mysql://", "sqlite://"]),
    st.lists(st.sampled_from(_PIECES) | st.text(max_size=4), max_size=12),
)


@pytest.mark.parametrize(
    "parse",
    [parse_dsn, lambda text: parse_mailer(text, "MAILER_DSN"), parse_url],
    ids=["queue", "mailer", "database"],
)
@given(text=urls)
def test_any_url_gives_a_value_or_our_own_error(parse, text):
    try:
        assert parse(text) is not None
    except ShopError as error:
        assert str(error)
