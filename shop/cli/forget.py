"""`shop forget`."""

import click

from shop.actors.forget.erasing import forget_person
from shop.actors.mail.addresses import required_address
from shop.cli.options import format_option
from shop.cli.output import confirm, print_json, say
from shop.cli.root import cli, the_shop


@cli.command()
@click.argument("address")
@click.option("--dry-run", is_flag=True, help="Say what would be erased, and change nothing.")
@click.option("--force", is_flag=True, help="Do not ask.")
@format_option()
def forget(address: str, dry_run: bool, force: bool, output_format: str) -> None:
    """Erase a person's address from all that shop-jobs stores."""
    required_address(address)
    if not (
        dry_run
        or force
        or confirm(
            "Erase", f"{address} will be erased for good, and gets none of the mails that wait."
        )
    ):
        raise click.ClickException("Nothing was changed.")
    result = forget_person(the_shop(), address, dry_run)
    if output_format == "json":
        left = [{"kind": kind, "which": which} for kind, which in result.left]
        return print_json(result.counts() | {"listed": left})
    erased = [f"{count} {place.replace('_', ' ')}" for place, count in (+result.erased).items()]
    click.echo(
        f"{'Would erase it from' if dry_run else 'Erased from'}: {', '.join(erased) or 'nothing'}."
    )
    if result.left:
        click.echo("These hold it too, or may, and are yours to deal with:")
    for kind, which in result.left:
        say(f"  {kind}: {which}")
