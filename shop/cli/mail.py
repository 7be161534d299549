"""`shop mail` and `shop mailing`."""

from dataclasses import asdict
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from shop.actors.mail.delivery import send_test_mail
from shop.actors.mailings import records
from shop.actors.mailings.launching import start_mailing
from shop.actors.transfers.files.encodings import encoding_of, not_text
from shop.cli.output import format_option, print_json, print_list, print_table, say
from shop.cli.root import cli, the_shop

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MOST_PROBLEMS = 1000


@cli.group()
def mail() -> None:
    """The mail server."""


@mail.command("test")
@click.argument("address")
def test_mail(address: str) -> None:
    """Send a mail now, past the queue, and print the server's answer."""
    the_shop()
    say(send_test_mail(address))


@cli.group()
def mailing() -> None:
    """One template to many recipients."""


@mailing.command()
@click.argument("recipients", type=_FILE, metavar="RECIPIENTS_FILE")
@click.option("--subject", required=True, help="A template too.")
@click.option(
    "--template",
    "templates",
    type=_FILE,
    required=True,
    multiple=True,
    help="An .html file, a text file, or one of each.",
)
@click.option("--from", "sender", help="The sender.  [default: MAILER_FROM]")
@click.option("--unsubscribe-url", help="For the List-Unsubscribe header. A template too.")
@click.option("--encoding", help="That of the recipients' file.")
@click.option(
    "--at", metavar="TIME", help='When to begin, such as "2030-01-09 09:00", in SHOP_TIMEZONE.'
)
@format_option()
def send(recipients: Path, templates: tuple[Path, ...], output_format: str, **options: Any) -> None:
    """Mail each row of a table that has an `email` column. The other columns are variables."""
    zone = the_shop().config.timezone
    options["at"] = options["at"] and _moment(options["at"], zone)
    for path in templates:
        part = "html" if {".html", ".htm"} & set(map(str.lower, path.suffixes)) else "text"
        if part in options:
            raise click.UsageError("Give one .html template and one text template at most.")
        try:
            options[part] = path.read_text(encoding_of(path, None))
        except UnicodeError:
            raise not_text() from None
    launched = start_mailing(recipients, **options)
    _print_mailing(launched, output_format)
    if launched.state == "failed" or (launched.failed and not launched.sent + launched.waiting):
        raise SystemExit(1)


def _moment(text: str, zone: tzinfo) -> datetime:
    try:
        typed = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise click.BadParameter('write it as "2030-01-09 09:00".', param_hint="--at") from None
    moment = typed.replace(tzinfo=typed.tzinfo or zone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise click.BadParameter(
            "the clocks change at that time. Add its offset, as in +01:00.", param_hint="--at"
        )
    return moment


@mailing.command()
@click.argument("mailing_id", type=int, required=False, metavar="[ID]")
@format_option()
def show(mailing_id: int | None, output_format: str) -> None:
    """List the last mailings, or show one with its invalid and failed addresses."""
    the_shop()
    if mailing_id is None:
        print_list(
            [asdict(each) for each in records.recent_mailings()], output_format, "No mailing."
        )
    else:
        _print_mailing(records.required_mailing(mailing_id), output_format)


@mailing.command()
@click.argument("mailing_id", type=int, metavar="ID")
def cancel(mailing_id: int) -> None:
    """Stop the mails that have not left."""
    the_shop()
    click.echo(f"Cancelled: {records.cancel_mailing(mailing_id)} mail(s) will not be sent.")


def _print_mailing(found: records.Mailing, output_format: str) -> None:
    problems = records.problems_of(found.id, _MOST_PROBLEMS)
    if output_format == "json":
        return print_json(asdict(found) | {"problems": problems})
    counts = ("sent", "failed", "waiting", "cancelled", "invalid", "duplicates")
    say(
        f"Mailing {found.id} is {found.state}: "
        + ", ".join(f"{getattr(found, name)} {name}" for name in counts)
        + "."
    )
    if found.reason:
        say(found.reason)
    if problems:
        print_table(problems)
    if more := max(0, found.invalid + found.failed - len(problems)):
        click.echo(f"And {more} more.")
