"""The group of commands: which shop they act on, and how their errors are shown."""

import time
from importlib import import_module
from typing import Any

import click
from flask.cli import ScriptInfo
from sqlalchemy.exc import DBAPIError

from shop.config import VERSION
from shop.errors import ShopError, WrongName
from shop.host import registry
from shop.host.runtime import EXTENSION, Runtime, runtime_for_a_command

_RUNTIME, _LAUNCHED_AT = "shop.runtime", "shop.launched_at"
# The files that add the commands. Only the one that is called is imported.
_FILES = {
    "admin": "admin serve",
    "controls": "cache module pause resume setting stop-workers",
    "failed": "failed",
    "forget": "forget",
    "health": "doctor stats",
    "jobs": "jobs",
    "layouts": "layout",
    "mail": "mail",
    "mailings": "mailing",
    "migrate": "migrate",
    "schedule": "schedule",
    "transfers": "export import transfer",
    "worker": "consume",
}
_FILE_OF = {name: file for file, names in _FILES.items() for name in names.split()}


def the_shop() -> Runtime:
    """Under `flask shop`, that app's. Otherwise the one of SHOP_APP, or the built-in one."""
    context = click.get_current_context().find_root()
    if _RUNTIME not in context.meta:
        if flask := context.find_object(ScriptInfo):
            app = flask.load_app()
            runtime = app.extensions.get(EXTENSION) or Runtime(app)
        else:
            runtime = runtime_for_a_command()
        context.with_resource(runtime.app.app_context())
        context.meta[_RUNTIME] = runtime
    found: Runtime = context.meta[_RUNTIME]
    return found


def launched_at() -> float:
    """From before the shop's code was loaded: a restart asked for since then applies."""
    moment: float = click.get_current_context().meta[_LAUNCHED_AT]
    return moment


class _Root(click.Group):
    def _of_modules(self, context: click.Context) -> dict[str, click.Command]:
        with context.scope(cleanup=False):
            return the_shop().modules.active(registry.commands)

    def list_commands(self, ctx: click.Context) -> list[str]:
        try:
            return sorted({*_FILE_OF, *self._of_modules(ctx)})
        except (ShopError, click.UsageError):
            return sorted(_FILE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For any other name all are needed, so that a typo gets its suggestion.
        for file in [_FILE_OF[cmd_name]] if cmd_name in _FILE_OF else _FILES:
            import_module(f"shop.cli.{file}")
        return self.commands.get(cmd_name) or self._of_modules(ctx).get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta[_LAUNCHED_AT] = time.monotonic()
        try:
            return super().invoke(ctx)
        except WrongName as error:
            raise click.UsageError(str(error)) from None
        except ShopError as error:
            raise click.ClickException(str(error)) from None
        except DBAPIError as error:
            with ctx.scope(cleanup=False):
                raise click.ClickException(str(the_shop().database.unavailable(error))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            name = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{name}.") from None


@click.group("shop", cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="shop-jobs")
def cli() -> None:
    """Background jobs for a web shop."""
