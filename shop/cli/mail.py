"""`shop mail`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from shop.actors.mail import suppression
from shop.actors.mail.addresses import address_key, required_address
from shop.actors.mail.delivery import send_test_mail
from shop.actors.mailings.recipients import read_addresses
from shop.cli.options import EXISTING_FILE
from shop.cli.output import say
from shop.cli.root import cli, the_shop


@cli.group()
def mail() -> None:
    """The mail server."""


@mail.command("test")
@click.argument("address")
def test_mail(address: str) -> None:
    """Send a mail now, past the queue, and print the server's answer."""
    the_shop()
    say(send_test_mail(address))


def _addresses(command: Any) -> Any:
    listed = click.option(
        "--file",
        type=EXISTING_FILE,
        metavar="LIST",
        help="A table with an `email` column, or one address a line.",
    )
    return click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")(listed(command))


@mail.command()
@_addresses
def suppress(addresses: tuple[str, ...], file: Path | None) -> None:
    """Send those addresses no more mailings. Order mail is still tried."""
    count = 0
    for keys in _keys_of(addresses, file):
        suppression.suppress_keys(keys, "manual")
        count += len(keys)
    click.echo(f"Suppressed: {count}.")


@mail.command()
@_addresses
def unsuppress(addresses: tuple[str, ...], file: Path | None) -> None:
    """Let those addresses get mailings again."""
    count = sum(map(suppression.unsuppress_keys, _keys_of(addresses, file)))
    click.echo(f"No longer suppressed: {count}.")


def _keys_of(addresses: tuple[str, ...], file: Path | None) -> Iterator[set[str]]:
    the_shop()
    if not (addresses or file):
        raise click.UsageError("Give addresses, or --file.")
    yield {address_key(required_address(each)) for each in addresses}
    listed = read_addresses(file) if file else iter(())
    while chunk := list(islice(listed, 1000)):
        for each in chunk:
            if each.problem:
                click.echo(f"Row {each.line} is passed over. {each.problem}", err=True)
        yield {address_key(each.address) for each in chunk if not each.problem}
