"""`shop serve`, and its accounts."""

import logging
import sys

import click

from shop.admin import accounts
from shop.admin.rights import ALL_GRANTS, RESOURCES, RIGHTS
from shop.cli.options import format_option
from shop.cli.output import print_list, say
from shop.cli.root import cli, the_shop
from shop.worker.process.log_format import log_to_stderr


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
def serve(host: str, port: int) -> None:
    """Serve the back office on its own."""
    from shop.admin.standalone import serve_forever

    runtime = the_shop()
    runtime.config.check()
    runtime.database.require_schema()
    log_to_stderr(logging.WARNING, runtime.config.logs_as_json)
    logging.getLogger("shop").setLevel(logging.INFO)
    if not accounts.all_accounts(runtime):
        click.echo("There is no account yet. Make one: shop admin create NAME --super", err=True)
    serve_forever(runtime, host, port)


@cli.group()
def admin() -> None:
    """The accounts of `shop serve`."""


def _grants(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    grants = [each.strip().lower() for text in given for each in text.split(",")]
    for grant in set(grants) - ALL_GRANTS:
        raise click.BadParameter(
            f'"{grant}" is no RESOURCE:RIGHT. The resources are {", ".join(RESOURCES)}, '
            f"and the rights {', '.join(RIGHTS)}."
        )
    return grants


@admin.command()
@click.argument("name")
@click.option("--super", "is_super", is_flag=True, help="Every right, and everyone's transfers.")
@click.option(
    "--grant",
    "grants",
    multiple=True,
    callback=_grants,
    metavar="RESOURCE:RIGHT",
    help="Such as import:update.",
)
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
def create(name: str, is_super: bool, grants: list[str], password_stdin: bool) -> None:
    """Create an account."""
    runtime = the_shop()
    runtime.database.require_schema()
    if password_stdin:
        password = sys.stdin.readline().rstrip("\r\n")
    else:
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    accounts.create_account(runtime, name, password, grants, is_super)
    say(f"The account {name} is created.")


@admin.command("list")
@format_option()
def list_accounts(output_format: str) -> None:
    """Show the accounts and their rights."""
    rows = [
        {
            "id": each.id,
            "name": each.name,
            "super": each.is_super,
            "rights": " ".join(sorted(each.grants)),
        }
        for each in accounts.all_accounts(the_shop())
    ]
    print_list(rows, output_format, "There is no account.")


@admin.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete an account, and so end its sessions."""
    accounts.delete_account(the_shop(), name)
    say(f"The account {name} is deleted.")
