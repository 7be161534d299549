"""`shop mailing`."""

from dataclasses import asdict
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from shop.actors.mailings import records
from shop.actors.mailings.launching import launch_mailing, preview_mailing
from shop.actors.mailings.resuming import resume_mailing
from shop.actors.mailings.templates import Templates
from shop.actors.transfers import storage
from shop.actors.transfers.files.encodings import encoding_of, not_text
from shop.actors.transfers.files.questions import Answers
from shop.cli.options import EXISTING_FILE, column_pairs, format_option, table_shape
from shop.cli.output import print_json, print_list, print_table, say
from shop.cli.root import cli, the_shop

_MOST_LISTED = 1000


@cli.group()
def mailing() -> None:
    """One template to many recipients."""


@mailing.command()
@click.argument("recipients", type=EXISTING_FILE, metavar="RECIPIENTS_FILE")
@click.option("--subject", required=True, help="A template too.")
@click.option(
    "--template",
    "templates",
    type=EXISTING_FILE,
    required=True,
    multiple=True,
    help="An .html file, a text file, or one of each.",
)
@click.option("--from", "sender", help="The sender.  [default: MAILER_FROM]")
@click.option("--unsubscribe-url", help="Your own page, in place of ours. A template too.")
@click.option(
    "--no-unsubscribe",
    is_flag=True,
    help="For a recall: no link, and it also reaches those who have unsubscribed.",
)
@click.option("--send-if", multiple=True, metavar="VALUE", help="A consent that means yes.")
@table_shape
@click.option("--encoding", help="That of the recipients' file.")
@click.option(
    "--at", metavar="TIME", help='When to begin, such as "2030-01-09 09:00", in SHOP_TIMEZONE.'
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=column_pairs,
    metavar="NAME=HEADER",
    help="Say which header has the email, the consent or a variable.",
)
@click.option(
    "--dry-run", is_flag=True, help="Check it all, count the addresses, and send nothing."
)
@format_option()
def send(
    recipients: Path, templates: tuple[Path, ...], dry_run: bool, output_format: str, **options: Any
) -> None:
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
    if options["no_unsubscribe"] and options["unsubscribe_url"]:
        raise click.UsageError("Give --unsubscribe-url or --no-unsubscribe, not both.")
    parts: dict[str, Any] = {
        name: options.get(name) for name in ("text", "html", "unsubscribe_url", "sender")
    }
    given = Templates(options["subject"], is_for_everyone=options["no_unsubscribe"], **parts)
    reading = {name: options[name] for name in ("columns", "encoding", "separator", "header_row")}
    answers = Answers(send_if=list(options["send_if"]) or None, **reading)
    if dry_run:
        return _print_preview(given, recipients, answers, output_format)
    launched = launch_mailing(given, recipients, answers, None, options["at"])
    _print_mailing(launched, output_format, is_launch=True)
    if launched.state == records.FAILED:
        raise SystemExit(1)


def _print_preview(
    templates: Templates, recipients: Path, answers: Answers, output_format: str
) -> None:
    file = storage.new_file(the_shop(), storage.IMPORT, "left-out.csv")
    counts, _, warnings, notices, left_out = preview_mailing(templates, recipients, answers, file)
    if left_out:
        click.echo(f"Every row that gets no mail is listed, for a day, in {file}", err=True)
    if output_format == "json":
        found = {"notices": warnings + notices, "left_out": left_out}
        return print_json({"dry_run": True, **counts._asdict(), **found})
    for notice in warnings + notices:
        say(notice)
    if left_out:
        print_table(left_out)
    listing = ", ".join(f"{count} {name}" for name, count in counts._asdict().items())
    click.echo(f"Dry run, so nothing was sent. The list has {listing}.")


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
@click.option("--all", "with_all", is_flag=True, help="List every recipient, however many.")
@format_option()
def show(mailing_id: int | None, with_all: bool, output_format: str) -> None:
    """List the last mailings, or show one with who got it and who did not."""
    the_shop()
    if mailing_id is None:
        print_list(
            [asdict(each) for each in records.recent_mailings()], output_format, "No mailing."
        )
    else:
        _print_mailing(records.required_mailing(mailing_id), output_format, with_all)


@mailing.command()
@click.argument("mailing_id", type=int, metavar="ID")
def cancel(mailing_id: int) -> None:
    """Stop the mails that have not left."""
    the_shop()
    click.echo(f"Cancelled: {records.cancel_mailing(mailing_id)} mail(s) will not be sent.")
    if waiting := records.required_mailing(mailing_id).waiting:
        click.echo(f"A worker has {waiting} more already, and those may still leave.")


@mailing.command()
@click.argument("mailing_id", type=int, metavar="ID")
@format_option()
def resume(mailing_id: int, output_format: str) -> None:
    """Mail just those whose mail was cancelled or has failed."""
    the_shop()
    _print_mailing(resume_mailing(mailing_id), output_format, is_launch=True)


def _print_mailing(
    found: records.Mailing, output_format: str, with_all: bool = False, is_launch: bool = False
) -> None:
    most = None if with_all else _MOST_LISTED
    problems = records.recipients_of(found.id, (records.INVALID, records.FAILED), most)
    listed = problems if is_launch else records.recipients_of(found.id, (), most)
    if output_format == "json":
        return print_json(
            asdict(found) | {"problems": problems} | ({} if is_launch else {"recipients": listed})
        )
    names = (
        "sent",
        "failed",
        "waiting",
        "cancelled",
        "suppressed",
        "declined",
        "bounced",
        "invalid",
    )
    counts = {name: getattr(found, name) for name in (*names, "duplicates")}
    state = "done, with failures" if found.state == records.DONE and found.failed else found.state
    say(f"Mailing {found.id} is {state}: {', '.join(f'{n} {name}' for name, n in counts.items())}.")
    if found.reason:
        say(found.reason)
    # In a long list, those that need a look come first.
    rows = {row["row"]: row for row in [*problems, *listed]}
    if rows:
        print_table(list(rows.values()))
    if not is_launch and (more := sum(counts[name] for name in names) - len(rows)) > 0:
        click.echo(f"And {more} more. --all lists them.")
