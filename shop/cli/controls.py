"""Commands that signal the workers, and those for modules and settings."""

import click

from shop.cli.options import format_option
from shop.cli.output import print_list
from shop.cli.root import cli, the_shop
from shop.errors import Unavailable
from shop.host import controls, settings


@cli.command("stop-workers")
def stop_workers() -> None:
    """Make every worker finish its running jobs and exit."""
    the_shop()
    controls.stop_workers()
    click.echo("The workers will stop once their running jobs are done.")


@cli.group()
def cache() -> None:
    """The compiled templates, and the caches of modules."""


@cache.command("clear")
def clear_cache() -> None:
    """Drop the caches, and restart the workers."""
    the_shop()
    controls.clear_cache()
    click.echo("The caches are cleared, and the workers will restart.")


@cli.command()
@click.argument("queue")
def pause(queue: str) -> None:
    """Start no more jobs from a queue. They can still be sent."""
    runtime = the_shop()
    controls.pause_queue(runtime, queue, True)
    click.echo(f"The queue {queue} is paused.")
    if not runtime.is_queued(queue):
        click.echo("It has no DSN, so its jobs still run at once when they are sent.", err=True)


@cli.command()
@click.argument("queue")
def resume(queue: str) -> None:
    """Start the jobs of a paused queue again."""
    controls.pause_queue(the_shop(), queue, False)
    click.echo(f"The queue {queue} is resumed.")


@cli.group()
def module() -> None:
    """The modules of SHOP_MODULES."""


@module.command("list")
@format_option()
def list_modules(output_format: str) -> None:
    """Show which modules are on."""
    modules = the_shop().modules
    modules.load()
    rows = [{"name": name, "enabled": modules.is_on(name)} for name in modules.names]
    print_list(rows, output_format, "SHOP_MODULES lists no module.")


@module.command()
@click.argument("name")
def enable(name: str) -> None:
    """Turn a module on, and restart the workers."""
    controls.turn_module(the_shop(), name, True)
    click.echo(f"The module {name} is on. Jobs that failed meanwhile can be replayed.")


@module.command()
@click.argument("name")
def disable(name: str) -> None:
    """Turn a module off, and restart the workers."""
    runtime = the_shop()
    try:
        stored, on_brokers = controls.jobs_waiting_for(runtime, name)
        waiting = f"{stored} of its jobs are waiting"
        waiting += f", and up to {on_brokers} more on a broker" if on_brokers else ""
    except Unavailable:
        waiting = "Its waiting jobs could not be counted"
    controls.turn_module(runtime, name, False)
    click.echo(f"The module {name} is off. {waiting}. Workers will set them aside as failed jobs.")


@cli.group()
def setting() -> None:
    """The settings that are kept in the database."""


@setting.command("get")
@click.argument("name")
def get_setting(name: str) -> None:
    """Print a setting."""
    the_shop().database.require_schema()
    if (value := settings.setting(name)) is None:
        raise click.ClickException(f'"{name}" is not set. Set it with `shop setting set`.')
    click.echo(value)


@setting.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value")
def set_setting(name: str, value: str) -> None:
    """Change a setting. The next job sees it."""
    the_shop()
    settings.set_setting(name, value)
    click.echo(f"The setting {name} is saved.")
