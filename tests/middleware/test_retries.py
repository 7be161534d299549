import pytest

from shop import RetryLater, Snooze, UnrecoverableError
from shop.jobs.retry_policy import JITTER, RetryPolicy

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


def test_with_retry_for_the_last_wait_repeats_until_that_time_is_over():
    patient = RetryPolicy((30, 120), retry_for=3600)
    assert patient.seconds_after(9, ValueError(), 3599) == pytest.approx(120, JITTER)
    assert patient.seconds_after(9, ValueError(), 3600) is None
    assert patient.seconds_after(9, UnrecoverableError(), 0) is None


def test_a_job_may_snooze_for_a_day_or_for_its_retry_for():
    assert [policy.seconds_to_snooze(Snooze(5), each) for each in (86399, 86400)] == [5, None]
    assert RetryPolicy((1,), retry_for=60).seconds_to_snooze(Snooze(5), 60) is None
