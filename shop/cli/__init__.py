"""The `shop` command: parse, call, print."""

from shop.cli import admin, controls, failed, health, jobs, mail, schedule, transfers, worker  # noqa: F401
from shop.cli.root import cli

__all__ = ["cli", "main"]


def main() -> None:
    cli(prog_name="shop")
