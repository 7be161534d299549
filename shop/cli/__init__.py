"""The `shop` command: parse, call, print."""

from shop.cli.root import cli

__all__ = ["cli", "main"]


def main() -> None:
    cli(prog_name="shop")
