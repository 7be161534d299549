"""A finding as the first page gives it: with what its reader can do, and where."""

from typing import Any, NamedTuple

from flask import url_for

from shop.admin.guard import the_admin
from shop.admin.host_routes import BLUEPRINT
from shop.admin.language import _, in_page_words, translate
from shop.admin.routes import JOBS_RESOURCE
from shop.health.findings import WORDINGS, Finding


class Advice(NamedTuple):
    level: int
    problem: str
    remedy: str
    address: str | None = None
    # The doctor's own remedy, if only whoever runs the server can follow it.
    to_pass_on: str | None = None


def advice_on(finding: Finding) -> Advice:
    facts = {
        name: in_page_words(str(value)) if name == "cause" else value
        for name, value in finding.facts.items()
    }
    problem, remedy = (translate(text) % facts for text in WORDINGS[finding.check])
    if (own := _on_these_pages(finding.check, facts, remedy)) is None:
        text = _("Tell whoever runs the server.")
        return Advice(finding.level, problem, text, _jobs_it_is_about(facts), remedy)
    right, text, address = own
    if right and not the_admin().may(*right.split(":")):
        text = _("Tell the shop's administrator.")
        address = address if right.startswith(JOBS_RESOURCE) else None
    return Advice(finding.level, problem, text, address)


def _on_these_pages(
    check: str, facts: dict[str, Any], remedy: str
) -> tuple[str, str, str | None] | None:
    """The right that it takes, the remedy, and its page."""
    update, jobs, mail = f"{JOBS_RESOURCE}:update", _jobs_it_is_about(facts), _page("mail_settings")
    return {
        "paused": (update, _("Resume it in the table of queues."), "#queues"),
        "failed-jobs": (
            update,
            _("Mend the cause, then replay them."),
            _page("job_list", state="failed", group=1),
        ),
        "key-held": (update, remedy, jobs),
        "task-failed": ("", _("The table of recurring tasks gives the reason."), "#tasks"),
        "in-order": ("", _("The page of each says which job it waits for."), jobs),
        "actor-failing": ("", _("The page of each job gives the reason."), jobs),
        "actor-held": ("", remedy, jobs),
        "long-hold": (update, remedy, jobs),
        "keys-held": ("", remedy, jobs),
        "no-mailer": ("settings:update", _("Save one in the mail settings."), mail),
        "mailer-held": ("settings:update", remedy, mail),
        "import-stopped": ("import:update", remedy, _page("import_form")),
        "import-refused": ("import:update", remedy, _page("import_form")),
    }.get(check)


def _jobs_it_is_about(facts: dict[str, Any]) -> str | None:
    if "job" in facts:
        return _page("job", job_id=facts["job"])
    return _page("job_list", actor=facts["actor"]) if facts.get("actor") else None


def _page(endpoint: str, **values: Any) -> str:
    return url_for(f"{BLUEPRINT}.{endpoint}", **values)
