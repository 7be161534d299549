"""`shop schedule`."""

import click

from shop.cli.options import format_option
from shop.cli.output import print_list, say
from shop.cli.root import cli, the_shop
from shop.config import Config
from shop.schedule.runs import Result, run_by_name
from shop.schedule.scheduler import Scheduler
from shop.schedule.status import note_a_call_from_cron, statuses


@cli.group()
def schedule() -> None:
    """Recurring tasks."""


@schedule.command("list")
@click.option("-v", "verbose", count=True, help="-vv adds the exception of each failure.")
@format_option()
def list_tasks(verbose: int, output_format: str) -> None:
    """Show each task's last run, its result and its next run."""
    rows = [
        {
            "name": task.name,
            "schedule": task.schedule or "off",
            "timezone": str(task.zone),
            "last_run": task.last_run and task.last_run.astimezone(task.zone),
            "result": task.result,
            "next_run": task.next_run and task.next_run.astimezone(task.zone),
            "late": task.is_late,
            "reason": task.reason,
        }
        | ({"exception": task.exception} if verbose > 1 else {})
        for task in statuses(the_shop())
    ]
    print_list(rows, output_format, "There is no task.")


@schedule.command()
@click.argument("task", required=False)
def run(task: str | None) -> None:
    """Run that task now or, without a name, whatever is due."""
    from shop.worker.process.logs import set_up_logs

    set_up_logs(Config(), quiet=False, verbose=False)
    runtime = the_shop()
    runtime.config.check()
    runtime.modules.load()
    set_up_logs(the_shop().config, quiet=False, verbose=False)
    note_a_call_from_cron(runtime)
    results = {task: run_by_name(runtime, task)} if task else Scheduler(runtime).run_due()
    for name, result in results.items():
        if result is not Result.SKIPPED:
            say(f"{name}: {result.value}")
        elif task:
            say(f"{name}: not started, as it is running already")
    if Result.FAILED in results.values():
        raise SystemExit(1)
