"""The mail settings and the modules. Changing either restarts the workers."""

import inspect
import sys
from dataclasses import replace
from typing import Any

from flask import request
from sqlalchemy import select

from shop.actors.mail import server_form, settings
from shop.actors.mail.answers import MailDeferred
from shop.actors.mail.delivery import send_test_mail
from shop.actors.transfers.kinds import exports, imports
from shop.admin.guard import audit, back_to
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.db.dialects import count_some
from shop.db.tables import jobs
from shop.errors import Refused
from shop.failed.listing import COUNT_CAP, Selection, count_failed
from shop.host import registry
from shop.host.controls import turn_module
from shop.host.runtime import current_runtime
from shop.schedule.tasks import declared_tasks


def _mail_page(values: Any, problem: Exception | None = None) -> str:
    runtime = current_runtime()
    return render(
        "mail.html",
        problem,
        values=values,
        has_password=server_form.saved_server(runtime).password != "",
        overriding=runtime.config.get(settings.DSN) and settings.describe_mailer(runtime),
        overriding_sender=runtime.config.get(settings.FROM),
    )


def tell_of_a_test(answer: str, for_mailing: bool = False) -> None:
    runtime = current_runtime()
    server = settings.describe_mailer(runtime, for_mailing)
    if server == "null://":
        tell(_("No mail has left: this shop is set to discard its mail."), "warning")
    elif not for_mailing and (
        runtime.config.get(settings.DSN) or not server_form.saved_server(runtime).host
    ):
        text = _(
            "The test went through %(server)s, and not through the settings on this page.",
            server=server,
        )
        tell(f"{text} {_('The server answered: %(answer)s', answer=answer)}", "warning")
    else:
        tell(_("The test mail was accepted. The server answered: %(answer)s", answer=answer))


def mail_settings() -> str:
    return _mail_page(replace(server_form.saved_server(current_runtime()), password=""))


def _typed() -> server_form.ServerForm:
    names = ("host", "port", "security", "username", "sender")
    return server_form.ServerForm(
        **{name: request.form.get(name, "").strip() for name in names},
        password=request.form.get("password", ""),
    )


def save_mail_settings() -> Any:
    typed = _typed()
    try:
        server_form.save_server(current_runtime(), typed)
    except Refused as problem:
        return _mail_page(typed, problem), 422
    audit("saved the mail settings")
    if current_runtime().config.get(settings.DSN):
        tell(_("The mail settings are saved, and not in use while MAILER_DSN is set."), "warning")
    else:
        tell(_("The mail settings are saved. The workers restart to use them."))
    return back_to("mail_settings")


def test_mail() -> Any:
    saved, typed = replace(server_form.saved_server(current_runtime()), password=""), _typed()
    if "host" in request.form and typed != saved and not current_runtime().config.get(settings.DSN):
        unsaved = Refused(_("No test was sent, as these settings have changed. Save them first."))
        return _mail_page(typed, unsaved.about("address")), 422
    audit("sent a test mail")
    try:
        answer = send_test_mail(request.form.get("address", ""))
    except (Refused, MailDeferred) as problem:
        return _mail_page(saved, Refused(str(problem)).about("address"))
    tell_of_a_test(answer)
    return back_to("mail_settings")


def modules() -> str:
    known = current_runtime().modules
    known.load()
    registers: dict[str, Any] = {
        "actors": registry.actors,
        "tasks": declared_tasks,
        "transfers": {**imports, **exports},
    }
    shown = {
        name: {
            "is_on": known.is_on(name),
            "about": (inspect.getdoc(sys.modules[name]) or "").partition("\n")[0],
            **{
                kind: [
                    key
                    for key, entry in register.items()
                    if known.owner_of(entry.python_module) == name
                ]
                for kind, register in registers.items()
            },
        }
        for name in known.names
    }
    return render("modules.html", modules=shown)


def switch_module() -> Any:
    name, on = request.form["module"], request.form.get("on") == "1"
    turn_module(current_runtime(), name, on)
    audit("turned the module %s %s", name, "on" if on else "off")
    known = current_runtime().modules
    theirs = [
        key for key, each in registry.actors.items() if known.owner_of(each.python_module) == name
    ]
    if on:
        tell(_("The module %(name)s is on. The workers restart.", name=name))
        if failed := sum(
            count_failed(current_runtime(), Selection(actor=each), COUNT_CAP) for each in theirs
        ):
            tell(
                _("Failed jobs of this module, which you can now replay: %(count)s.", count=failed),
                "warning",
            )
    else:
        with current_runtime().database.read() as connection:
            waiting = count_some(
                connection, select(jobs.c.id).where(jobs.c.actor.in_(theirs)), COUNT_CAP
            )
        tell(
            _(
                "The module %(name)s is off. Its waiting jobs will fail: %(count)s.",
                name=name,
                count=waiting,
            )
        )
    return back_to("modules")
