"""`shop stats` and `shop doctor`."""

from datetime import UTC, datetime

import click

from shop.cli.options import Number, format_option
from shop.cli.output import print_json, print_table, say
from shop.cli.root import cli, the_shop
from shop.errors import ShopError, Unavailable
from shop.health import alerts
from shop.health.doctor import ALERT_URLS, examine
from shop.health.findings import Finding, critical
from shop.health.stats import gather_stats

_LEVELS = ("note", "warning", "critical")


@cli.command()
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@click.option(
    "--workers", "with_workers", is_flag=True, help="Add the list of workers to the JSON."
)
@format_option("prometheus")
def stats(queues: tuple[str, ...], with_workers: bool, output_format: str) -> None:
    """Count each queue's jobs and workers."""
    found = gather_stats(the_shop(), queues)
    for counted in found.queues:
        if counted.outage:
            raise counted.outage
    counts = {counted.queue.name: counted.as_json() for counted in found.queues}
    workers = [
        {
            "host": worker.host,
            "process": worker.process,
            "queues": worker.queues,
            "release": worker.code_release,
            "last_seen": datetime.fromtimestamp(seen_at, UTC),
        }
        for worker, seen_at in found.workers
    ]
    if output_format == "prometheus":
        from shop.health.metrics import as_prometheus

        click.echo(as_prometheus(the_shop(), found), nl=False)
    elif output_format == "json":
        print_json(
            {"queues": counts, "failed": found.failed}
            | ({"workers": workers} if with_workers else {})
        )
    else:
        print_table([{"queue": name, **row} for name, row in counts.items()])
        click.echo(f"\nFailed jobs: {found.failed}")
        if all(counted.queue.kind == "sync" for counted in found.queues):
            click.echo("No queue is configured, so jobs run at once.")
        if workers:
            click.echo()
            print_table(workers)


@cli.command()
@click.option(
    "--max-wait", type=Number(0), metavar="SECONDS", help="How long a job may wait.  [default: 600]"
)
@click.option("--alert", is_flag=True, help=f"Also send alerts to {ALERT_URLS}.")
@format_option()
def doctor(max_wait: float | None, alert: bool, output_format: str) -> None:
    """Look for silent failures. Exits 0 if healthy, 1 on a warning, 2 if critical."""
    findings = []
    try:
        findings += examine(runtime := the_shop(), max_wait)
        if alert and not alerts.are_wanted(runtime):
            findings.append(critical("settings", cause=f"--alert needs {ALERT_URLS}."))
        elif alert:
            alerts.alert_of(runtime, findings)
    except Unavailable as error:
        findings.append(critical("alert", cause=str(error)))
    except ShopError as error:
        findings.append(critical("settings", cause=str(error)))
    level = max((finding.level for finding in findings), default=0)
    if output_format == "json":
        rows = [_as_json(each) for each in findings if each.level]
        notes = [_as_json(each) for each in findings if not each.level]
        print_json(
            {"status": _LEVELS[level] if level else "healthy", "findings": rows, "notes": notes}
        )
    else:
        for finding in findings:
            say(f"{_LEVELS[finding.level].upper()}: {finding.problem} {finding.remedy}")
        if not level:
            click.echo("Healthy: nothing is wrong.")
    raise SystemExit(level)


def _as_json(finding: Finding) -> dict[str, str]:
    texts = {"check": finding.check, "problem": finding.problem, "remedy": finding.remedy}
    return {"level": _LEVELS[finding.level], **texts}
