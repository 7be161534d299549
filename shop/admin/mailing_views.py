"""Composing, launching and following mailings."""

from email.message import EmailMessage
from typing import Any

from flask import abort, request

from shop.actors.mail.answers import MailDeferred
from shop.actors.mail.delivery import send_test_copy
from shop.actors.mailings import records
from shop.actors.mailings.launching import lacks_a_worker, preview_mailing, start_mailing
from shop.actors.mailings.templates import Templates
from shop.actors.transfers.files.reading import ReadOptions
from shop.admin.guard import audit, back_to, route, the_admin
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.admin.uploads import the_upload
from shop.errors import Refused
from shop.jobs.runtime import current_runtime

RESOURCE = "mailing"


@route("GET", "/mailings", RESOURCE, "view")
def mailings() -> str:
    return render("mailings.html", mailings=records.recent_mailings())


@route("GET", "/mailings/new", RESOURCE, "update")
def compose_mailing() -> str:
    return render("compose.html", upload=None, preview=None, problem=None)


@route("POST", "/mailings/new", RESOURCE, "update")
def submit_mailing() -> Any:
    form = request.form
    parts: dict[str, Any] = {
        name: form.get(name, "").strip() or None
        for name in ("text", "html", "sender", "unsubscribe_url")
    }
    subject, action = form.get("subject", ""), form.get("action")
    upload = None
    try:
        upload = the_upload()
        if action == "launch":
            upload = upload.take()
            mailing = start_mailing(
                upload.file, subject=subject, owner=str(the_admin().id), **parts
            )
            upload.file.unlink()
            audit("launched mailing %d", mailing.id)
            return back_to("mailing", mailing_id=mailing.id)
        message = preview_mailing(
            Templates(subject, **parts), upload.file, ReadOptions()
        ).first_mail
        if message is None:
            raise Refused(_("Nobody in this list can be mailed."))
        if action == "test":
            audit("sent a test of a mailing")
            answer = send_test_copy(message, form.get("test_address", ""))
            tell(_("The test mail was accepted. The server answered: %(answer)s", answer=answer))
    except (Refused, MailDeferred) as problem:
        return render("compose.html", upload=upload, preview=None, problem=str(problem)), 422
    return render("compose.html", upload=upload, preview=_preview(message), problem=None)


def _preview(message: EmailMessage) -> dict[str, str]:
    bodies = {kind: message.get_body((kind,)) for kind in ("plain", "html")}
    texts = {kind: body.get_content() if body else "" for kind, body in bodies.items()}
    return {"to": str(message["To"]), "subject": str(message["Subject"]), **texts}


@route("GET", "/mailings/<int:mailing_id>", RESOURCE, "view", "update")
def mailing(mailing_id: int) -> str:
    found = records.find_mailing(mailing_id) or abort(404)
    return render(
        "mailing.html",
        mailing=found,
        problems=records.recipients_of(mailing_id, (records.INVALID, records.FAILED), 200),
        lacks_a_worker=found.state == "sending" and lacks_a_worker(current_runtime()),
    )


@route("POST", "/mailings/<int:mailing_id>/cancel", RESOURCE, "update", "delete")
def cancel_mailing(mailing_id: int) -> Any:
    count = records.cancel_mailing(mailing_id)
    audit("cancelled mailing %d", mailing_id)
    tell(_("Mails that will not be sent: %(count)s.", count=count))
    return back_to("mailing", mailing_id=mailing_id)
