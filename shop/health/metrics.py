"""The queues and the actors in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from types import SimpleNamespace

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from shop.db.tables import BUCKETS
from shop.errors import SchemaError
from shop.health.statistics import OUTCOMES, Measures, read_measures
from shop.health.stats import Stats
from shop.host.runtime import Runtime

_GAUGES = {
    "waiting": ("shop_jobs_waiting", "Jobs that are due, and not started."),
    "delayed": ("shop_jobs_delayed", "Jobs and retries that are not due yet."),
    "running": ("shop_jobs_running", "Jobs that a worker holds."),
    "oldest_seconds": ("shop_jobs_oldest_seconds", "How long the oldest due job has waited."),
    "workers": ("shop_queue_workers", "Live workers that serve the queue."),
    "paused": ("shop_queue_paused", "1 if the queue is paused."),
}
_HISTOGRAMS = {
    "wait": ("shop_job_wait_seconds", "From when an attempt was due until it began."),
    "run": ("shop_job_run_seconds", "How long an attempt ran."),
}


def as_prometheus(runtime: Runtime, stats: Stats) -> str:
    metrics = list(_of_queues(stats))
    # Without a queue a shop needs no tables.
    with suppress(SchemaError), runtime.database.read() as connection:
        metrics += _of_actors(read_measures(connection))
    return generate_latest(SimpleNamespace(collect=lambda: metrics)).decode()


def _of_queues(stats: Stats) -> Iterator[Metric]:
    for field, (name, meaning) in _GAUGES.items():
        gauge = GaugeMetricFamily(name, meaning, labels=["queue"])
        for counted in stats.queues:
            if (value := counted.as_json()[field]) is not None:
                gauge.add_metric([counted.queue.name], value)
        yield gauge
    yield GaugeMetricFamily("shop_jobs_failed", "Jobs in the failed table.", stats.failed)


def _of_actors(by_actor: Mapping[str, Measures]) -> Iterator[Metric]:
    total = CounterMetricFamily("shop_jobs", "Attempts that ended.", labels=["actor", "outcome"])
    for actor, measures in by_actor.items():
        for outcome in OUTCOMES:
            total.add_metric([actor, outcome], getattr(measures, outcome))
    yield total
    for kind, (name, meaning) in _HISTOGRAMS.items():
        histogram = HistogramMetricFamily(name, meaning, labels=["actor"])
        for actor, measures in by_actor.items():
            seen = getattr(measures, kind)
            buckets = zip(map(floatToGoString, BUCKETS), accumulate(seen.counts), strict=True)
            histogram.add_metric([actor], list(buckets), seen.seconds)
        yield histogram
