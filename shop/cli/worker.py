"""`shop consume`."""

import os
import re
import threading
from dataclasses import asdict
from typing import Any

import click

from shop.cli.options import Number
from shop.cli.root import cli, launched_at, the_shop
from shop.config import Config
from shop.worker.process.init import leave_an_init_behind
from shop.worker.process.launch import Launch, WorkerOptions
from shop.worker.process.parent import become_parent
from shop.worker.process.signals import StopSignals


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]?)(?:i?b)?", text.strip().lower())
    size = float(found[1]) * 1024 ** " kmg".index(found[2] or " ") if found else 0
    if size < 2**20:
        raise click.BadParameter("write a size of 1M or more with its unit, such as 256M or 1G.")
    return int(size)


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
    "--processes",
    type=click.IntRange(1, 200),
    metavar="N",
    help="Keep N workers serving, and replace each that stops.",
)
@click.option(
    "--stop-timeout",
    type=Number(0),
    metavar="SECONDS",
    help="After a signal or stop-workers, wait this long for running jobs.",
)
@click.option(
    "--health-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Answer GET /healthz there, for a container's probe.",
)
@click.option(
    "--health-host", default="127.0.0.1", show_default=True, help="The health port's address."
)
@click.option(
    "--reset/--no-reset", default=True, help="Call the shop.on_reset functions before each job."
)
@click.option("--quiet", "-q", is_flag=True, help="Log only warnings and errors.")
@click.option("--verbose", "-v", count=True, help="Log each job.")
def consume(processes: int | None, **typed: Any) -> None:
    """Run jobs from these queues, in this order (by default, all).

    The name `scheduler` adds the recurring tasks.
    """
    if os.getpid() == 1:
        leave_an_init_behind()
    launch, settings = Launch(launched_at()), Config()
    options = launch.options(WorkerOptions(**typed))
    if (processes or options.health_port or launch.owns_the_process) and not launch.parent:
        become_parent(launch.command, asdict(options), processes, settings.logs_as_json)
    with StopSignals() as signals:
        from shop.worker.consume import Worker
        from shop.worker.process.logs import set_up_logs

        try:
            set_up_logs(settings, options.quiet, bool(options.verbose))
            worker = Worker(runtime := the_shop(), options, launch)
            set_up_logs(runtime.config, options.quiet, bool(options.verbose))
            exit_code = worker.run(signals)
        except Exception:
            if launch.owns_the_process:
                _exit_at_the_latest(5, 1)
            raise
        if exit_code or launch.owns_the_process:
            _exit_at_the_latest(2 if worker.has_left_a_job_running else 5, exit_code)
        raise SystemExit(exit_code)


def _exit_at_the_latest(seconds: float, exit_code: int) -> None:
    """Python waits for the threads that the shop's code has left behind, and one may never end."""
    last_resort = threading.Timer(seconds, os._exit, [exit_code])
    last_resort.daemon = True
    last_resort.start()
