"""`shop layout`."""

import click

from shop.actors.transfers.layouts import forget_layout, list_layouts
from shop.cli.options import format_option
from shop.cli.output import print_list
from shop.cli.root import cli, the_shop


@cli.group()
def layout() -> None:
    """The answers that are remembered for files' headers."""


@layout.command("list")
@format_option()
def list_them(output_format: str) -> None:
    """Show each layout's headers and answers."""
    print_list(list_layouts(the_shop()), output_format, "No layout.")


@layout.command()
@click.argument("layout_id", type=int, metavar="ID")
def forget(layout_id: int) -> None:
    """Ask again about the next file with those headers."""
    if not forget_layout(the_shop(), layout_id):
        raise click.ClickException(
            f"There is no layout {layout_id}. `shop layout list` shows them."
        )
    click.echo(f"Layout {layout_id} is forgotten.")
