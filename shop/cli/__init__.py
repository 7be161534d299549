"""The `shop` command: parse, call, print."""

from shop.cli import (  # noqa: F401
    admin,
    controls,
    failed,
    forget,
    health,
    jobs,
    layouts,
    mail,
    mailings,
    migrate,
    schedule,
    transfers,
    worker,
)
from shop.cli.root import cli

__all__ = ["cli", "main"]


def main() -> None:
    cli(prog_name="shop")
