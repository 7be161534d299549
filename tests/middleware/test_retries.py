import pytest

from shop import RetryLater, UnrecoverableError
from shop.middleware.retries import JITTER, RetryPolicy

policy = RetryPolicy((30, 120))


def test_each_failure_has_its_wait_until_none_is_left():
    waits = [policy.seconds_after(failures, ValueError()) for failures in (1, 2, 3)]
    assert waits == [pytest.approx(30, JITTER), pytest.approx(120, JITTER), None]


def test_an_unrecoverable_error_has_no_retry():
    assert policy.seconds_after(1, UnrecoverableError()) is None


def test_retry_later_sets_the_wait_up_to_a_week_and_gains_no_attempt():
    assert policy.seconds_after(1, RetryLater(7)) == 7
    assert policy.seconds_after(1, RetryLater(1e12)) == 7 * 86400
    assert policy.seconds_after(3, RetryLater(7)) is None
