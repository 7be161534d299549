from decimal import Decimal

import dramatiq
import pytest
from dramatiq import middleware as stock
from flask import Flask, g

import shop

seen = []


@shop.actor(retry_delays=[0])
def charge(amount: Decimal):
    seen.append(("actor", g.get("tenant"), stock.CurrentMessage.get_current_message()))
    if amount < 0:
        raise ValueError("negative")
    return "charged"


class Hooks(dramatiq.Middleware):
    def __init__(self, **hooks):
        vars(self).update(hooks)


@pytest.fixture
def shop_with():
    seen.clear()
    return lambda *middleware: shop.Shop(Flask("host"), modules=[__name__], middleware=middleware)


def fail(*_, **__):
    raise KeyError


@pytest.mark.parametrize("has_fixture", [False, True])
def test_the_hooks_come_in_order_with_a_real_message(request, shop_with, has_fixture):
    jobs = request.getfixturevalue("jobs") if has_fixture else None
    names = ["before_enqueue", "after_enqueue", "after_process_boot", "before_worker_boot"]
    names += ["after_worker_boot", "after_worker_thread_boot", "before_process_message"]
    hooks = {name: lambda *_, name=name: seen.append((name,)) for name in names}
    hooks["after_process_message"] = lambda *_, **outcome: seen.append(("after", outcome))
    shop_with(Hooks(**hooks), stock.CurrentMessage())

    sent = charge.send(Decimal("1.5"))
    assert not jobs or jobs.drain() == 1

    assert [each[0] for each in seen] == [*names, "actor", "after"]
    message = seen[-2][2].asdict()
    assert (message["message_id"], message["args"]) == (sent.message_id, (Decimal("1.5"),))
    assert seen[-1][1] == {"result": "charged"}


def test_the_after_hook_gets_the_real_exception(shop_with):
    shop_with(Hooks(after_process_message=lambda *_, exception: seen.append(exception)))
    with pytest.raises(ValueError) as raised:
        charge.send(Decimal(-1))
    assert seen[-1] is raised.value


def skip(*_):
    raise stock.SkipMessage


@pytest.mark.parametrize(
    ("hook", "attempts"), [(fail, 2), (skip, 2), (lambda _, message: message.fail(), 1)]
)
def test_one_that_stops_a_job_before_its_actor_fails_it_and_cannot_lose_it(
    shop_with, jobs, hook, attempts
):
    shop_with(Hooks(before_process_message=hook))
    charge.send(Decimal(1))
    jobs.drain(may_fail=True)
    assert seen == [] and [each.attempts for each in jobs.failed] == [attempts]


def test_an_error_afterwards_is_logged_and_repeats_nothing(shop_with, jobs, caplog):
    shop_with(Hooks(after_enqueue=fail, after_process_message=fail))
    charge.send(Decimal(1))
    assert jobs.drain() == 1 and caplog.text.count("failed: KeyError") == 2


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (fail, KeyError),
        (lambda _, message, __: message.options.update(at=object()), shop.ShopError),
    ],
)
def test_an_error_before_a_send_refuses_it(shop_with, jobs, hook, error):
    shop_with(Hooks(before_enqueue=hook))
    with pytest.raises(error):
        charge.send(Decimal(1))
    assert jobs.sent() == []


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (stock.Retries(), "retry_delays"),
        (stock.TimeLimit(), "time_limit"),
        (stock.Pipelines(), "choose what runs"),
        (stock.Callbacks(), "choose what runs"),
        (stock.CurrentMessage, "list of instances"),
    ],
)
def test_one_that_would_fight_ours_is_refused_with_the_reason(shop_with, given, reason):
    with pytest.raises(shop.ShopError, match=reason):
        shop_with(given)


def test_adding_one_to_an_actors_broker_says_where_it_belongs():
    with pytest.raises(shop.ShopError, match=r"Shop\(app, middleware=\[CurrentMessage\(\)\]\)"):
        charge.broker.add_middleware(stock.CurrentMessage())
