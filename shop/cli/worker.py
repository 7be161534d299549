"""`shop migrate` and `shop consume`."""

import math
import os
import re
import threading
from typing import Any

import click

from shop.cli.root import cli, launched_at, the_shop
from shop.worker.signals import StopSignals


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return (
            number if math.isfinite(number) else self.fail(f"{value!r} is no number.", param, ctx)
        )


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]?)(?:i?b)?", text.strip().lower())
    size = float(found[1]) * 1024 ** " kmg".index(found[2] or " ") if found else 0
    if size < 2**20:
        raise click.BadParameter("write a size of 1M or more with its unit, such as 256M or 1G.")
    return int(size)


@cli.command()
def migrate() -> None:
    """Create or update the tables."""
    from shop.db.migrate import migrate_all

    runtime = the_shop()
    moved = migrate_all(
        runtime.database, runtime.failure_database, runtime.modules.migration_folders()
    )
    click.echo(f"Migrated: {', '.join(moved)}." if moved else "The tables are up to date.")


@cli.command()
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@click.option(
    "--time-limit", type=Number(0, min_open=True), metavar="SECONDS", help="Stop after this long."
)
@click.option(
    "--memory-limit", callback=_size, metavar="SIZE", help="Stop past this size, such as 256M."
)
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="Start this many attempts, then stop."
)
@click.option("--until-empty", is_flag=True, help="Stop once nothing is due or running here.")
@click.option(
    "--threads",
    type=click.IntRange(1, 500),
    default=8,
    show_default=True,
    metavar="N",
    help="Jobs at once.",
)
@click.option(
    "--reset/--no-reset", default=True, help="Call the shop.on_reset functions before each job."
)
@click.option("--quiet", "-q", is_flag=True, help="Log only warnings and errors.")
@click.option("--verbose", "-v", count=True, help="Log each job.")
def consume(**typed: Any) -> None:
    """Run jobs from these queues, in this order (by default, all).

    The name `scheduler` adds the recurring tasks.
    """
    with StopSignals() as signals:
        from shop.worker.consume import Worker
        from shop.worker.launch import Launch, WorkerOptions
        from shop.worker.logs import setting_up_logs

        launch = Launch(launched_at())
        options = launch.options(WorkerOptions(**typed))
        with setting_up_logs(options.quiet, bool(options.verbose)):
            worker = Worker(the_shop(), options, launch)
        if exit_code := worker.run(signals):
            # Python waits for a blocked job's own threads, so the process may never end by itself.
            last_resort = threading.Timer(2, os._exit, [exit_code])
            last_resort.daemon = True
            last_resort.start()
        raise SystemExit(exit_code)
