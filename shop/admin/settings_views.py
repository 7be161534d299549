"""The mail settings and the modules. Changing either restarts the workers."""

from dataclasses import replace
from typing import Any

from flask import request

from shop.actors.mail import settings
from shop.actors.mail.answers import MailDeferred
from shop.actors.mail.delivery import send_test_mail
from shop.admin.guard import audit, back_to, route
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.errors import Refused
from shop.jobs.controls import turn_module
from shop.jobs.runtime import current_runtime

RESOURCE = "settings"


def _mail_page(values: Any, problem: str | None = None) -> str:
    runtime = current_runtime()
    return render(
        "mail.html",
        values=values,
        has_password=settings.saved_server(runtime).password != "",
        overriding=runtime.config.get(settings.DSN) and settings.describe_mailer(runtime),
        problem=problem,
    )


@route("GET", "/configuration/mail", RESOURCE, "view")
def mail_settings() -> str:
    return _mail_page(replace(settings.saved_server(current_runtime()), password=""))


@route("POST", "/configuration/mail", RESOURCE, "update")
def save_mail_settings() -> Any:
    names = ("host", "port", "security", "username", "sender")
    typed = settings.ServerForm(
        **{name: request.form.get(name, "").strip() for name in names},
        password=request.form.get("password", ""),
    )
    try:
        settings.save_server(current_runtime(), typed)
    except Refused as problem:
        return _mail_page(replace(typed, password=""), str(problem)), 422
    audit("saved the mail settings")
    tell(_("The mail settings are saved. The workers restart to use them."))
    return back_to("mail_settings")


@route("POST", "/configuration/mail/test", RESOURCE, "update")
def test_mail() -> Any:
    audit("sent a test mail")
    try:
        answer = send_test_mail(request.form.get("address", ""))
    except (Refused, MailDeferred) as problem:
        tell(str(problem), "critical")
    else:
        tell(_("The test mail was accepted. The server answered: %(answer)s", answer=answer))
    return back_to("mail_settings")


@route("GET", "/configuration/modules", RESOURCE, "view")
def modules() -> str:
    known = current_runtime().modules
    return render("modules.html", modules={name: known.is_on(name) for name in known.names})


@route("POST", "/configuration/modules", RESOURCE, "update")
def switch_module() -> Any:
    name, on = request.form["module"], request.form.get("on") == "1"
    turn_module(current_runtime(), name, on)
    audit("turned the module %s %s", name, "on" if on else "off")
    if on:
        tell(_("The module %(name)s is on. The workers restart.", name=name))
    else:
        tell(
            _(
                "The module %(name)s is off. Its waiting jobs will fail.",
                name=name,
            )
        )
    return back_to("modules")
