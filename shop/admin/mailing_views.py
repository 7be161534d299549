"""Composing, launching and following mailings."""

import hashlib
from dataclasses import replace
from email.message import EmailMessage
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask import abort, make_response, request

from shop.actors.mail.answers import MailDeferred
from shop.actors.mail.delivery import send_test_copy
from shop.actors.mailings import records, resuming
from shop.actors.mailings.launching import (
    lacks_a_worker,
    launch_mailing,
    preview_mailing,
)
from shop.actors.mailings.templates import Templates
from shop.actors.transfers.files.questions import Answers, OpenQuestions
from shop.admin.guard import audit, back_to, the_admin
from shop.admin.language import _
from shop.admin.once import act_once, digest_of
from shop.admin.pages import Page, render, tell
from shop.admin.settings_views import tell_of_a_test
from shop.admin.uploads import answers_in_the_form, download, the_upload
from shop.errors import Refused
from shop.host.runtime import current_runtime

RESOURCE = "mailing"
_PARTS = ("text", "html", "unsubscribe_url", "sender")
# The same mailing to the same list, within this long, is someone who went back and clicked again.
_A_REPEAT_WITHIN = 600
_NOTHING_YET: dict[str, Any] = {"upload": None, "preview": None, "reading": None, "questions": {}}
# Each of a mailing's counts, with the states of the recipients that it counts.
_VIEWS = {
    "failed": (records.FAILED,),
    "invalid": (records.INVALID,),
    "sent": (records.SENT,),
    "bounced": (records.BOUNCED,),
    "waiting": (records.PENDING, records.QUEUED),
    "suppressed": (records.SUPPRESSED,),
    "declined": (records.DECLINED,),
    "cancelled": (records.CANCELLED,),
}


def mailings() -> str:
    page = Page.asked_for()
    return render(
        "mailings.html", page=page, mailings=records.recent_mailings(page.most, page.skip)
    )


def compose_mailing() -> str:
    earlier = records.templates_of(request.args.get("like", 0, type=int) % 2**63)
    if earlier and earlier.has_our_link:
        earlier = replace(earlier, unsubscribe_url=None)
    return render(
        "compose.html", templates=earlier or Templates(""), answers=Answers(), **_NOTHING_YET
    )


def submit_mailing() -> Any:
    form = request.form
    parts: dict[str, Any] = {name: form.get(name, "").strip() or None for name in _PARTS}
    templates = Templates(form.get("subject", ""), is_for_everyone="everyone" in form, **parts)
    answers = answers_in_the_form()
    header, _tab, value = form.get("consent", "").partition("\t")
    send_if = [
        each.strip() for each in (value or form.get("send_if", "")).split(";") if each.strip()
    ]
    chosen = {name: each for name in ("email", "consent") if (each := form.get(f"column-{name}"))}
    answers = replace(
        answers, columns=chosen | ({"consent": header} if header else {}), send_if=send_if or None
    )
    is_launch = form.get("action") == "launch"
    # After a cancel, the same mailing is meant as a new one.
    cancelled = (
        [each.id for each in records.recent_mailings(5) if each.state == records.CANCELLED]
        if is_launch
        else []
    )
    identity = is_launch and form.get("previewed") and digest_of(form["previewed"], cancelled[:1])
    response = make_response(
        act_once(
            identity or None, partial(_submit, templates, answers, is_launch), _A_REPEAT_WITHIN
        )
    )
    # So that Back brings the draft again, where a browser would ask to send the form once more.
    response.headers["Cache-Control"] = "private, no-cache"
    return response


def _submit(templates: Templates, answers: Answers, is_launch: bool) -> Any:
    form = request.form
    shown: dict[str, Any] = _NOTHING_YET | {"templates": templates, "answers": answers}
    try:
        shown["upload"] = upload = the_upload()
        with upload.file.open("rb") as file:
            content = digest_of(templates, answers, hashlib.file_digest(file, "sha256").digest())
        if is_launch:
            # Only a program that posts the form by itself has no preview.
            if form.get("previewed", content) == content:
                launched = launch_mailing(
                    templates, upload.file, answers, str(the_admin().id), None
                )
                upload.discard()
                audit("launched mailing %d", launched.id)
                return back_to("mailing", mailing_id=launched.id)
            tell(
                _("The mailing changed after its preview, so nothing was sent. Check it again."),
                "warning",
            )
        with TemporaryDirectory() as folder:
            left_out = Path(folder, "left-out.csv")
            preview = preview_mailing(templates, upload.file, answers, left_out)
            if form.get("action") == "download" and preview.left_out:
                return download(left_out, left_out.name)
        mail = preview.first_mail
        shown["preview"] = preview._asdict() | {"mail": mail and _shown(mail), "content": content}
        if mail and form.get("action") == "test":
            _send_test(mail)
    except OpenQuestions as asked:
        shown.update(
            reading=asked.reading, questions={each.about: each for each in asked.questions}
        )
        return render("compose.html", **shown), 422
    except Refused as problem:
        return render("compose.html", problem.about("file"), **shown), 422
    return render("compose.html", **shown)


def _send_test(mail: EmailMessage) -> None:
    audit("sent a test of a mailing")
    try:
        tell_of_a_test(send_test_copy(mail, request.form.get("test_address", "")), for_mailing=True)
    except (Refused, MailDeferred) as problem:
        raise Refused(str(problem)).about("test_address") from None


def _shown(message: EmailMessage) -> dict[str, str]:
    bodies = {kind: message.get_body((kind,)) for kind in ("plain", "html")}
    texts = {kind: body.get_content() if body else "" for kind, body in bodies.items()}
    return {name.lower(): str(message[name]) for name in ("From", "To", "Subject")} | texts


def mailing(mailing_id: int) -> str:
    found, page = records.find_mailing(mailing_id) or abort(404), Page.asked_for(50)
    view = request.args.get("show", "")
    if view not in _VIEWS:
        view = next((each for each in _VIEWS if getattr(found, each)), "sent")
    return render(
        "mailing.html",
        mailing=found,
        view=view,
        templates=records.templates_of(mailing_id),
        page=page,
        recipients=records.recipients_of(mailing_id, _VIEWS[view], page.most, page.skip),
        lacks_a_worker=bool(found.waiting) and lacks_a_worker(current_runtime()),
    )


def cancel_mailing(mailing_id: int) -> Any:
    count = records.cancel_mailing(mailing_id)
    audit("cancelled mailing %d", mailing_id)
    if records.required_mailing(mailing_id).waiting:
        tell(
            _("You cancelled it. A few mails were on their way already, and may still arrive."),
            "warning",
        )
    else:
        tell(_("Mails that will not be sent: %(count)s.", count=count))
    return back_to(
        "mailing" if the_admin().may(RESOURCE, "view", "update") else "home", mailing_id=mailing_id
    )


def resume_mailing(mailing_id: int) -> Any:
    resuming.resume_mailing(mailing_id)
    audit("resumed mailing %d", mailing_id)
    return back_to("mailing", mailing_id=mailing_id)
