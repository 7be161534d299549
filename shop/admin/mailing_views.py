"""Composing, launching and following mailings."""

import hashlib
from email.message import EmailMessage
from functools import partial
from typing import Any

from flask import abort, request

from shop.actors.mail.answers import MailDeferred
from shop.actors.mail.delivery import send_test_copy
from shop.actors.mailings import records
from shop.actors.mailings.launching import lacks_a_worker, preview_mailing, start_mailing
from shop.actors.mailings.templates import Templates
from shop.actors.transfers.files.questions import Answers, OpenQuestions
from shop.admin.guard import audit, back_to, route, the_admin
from shop.admin.language import _
from shop.admin.once import act_once, digest_of
from shop.admin.pages import Page, render, tell
from shop.admin.settings_views import tell_of_a_test
from shop.admin.uploads import Upload, the_upload
from shop.errors import Refused
from shop.host.runtime import current_runtime

RESOURCE = "mailing"
_PARTS = ("text", "html", "unsubscribe_url", "sender")
# The same mailing to the same list, within this long, is someone who went back and clicked again.
_A_REPEAT_WITHIN = 600
_VIEWS = {
    "problems": (records.FAILED, records.INVALID),
    "sent": (records.SENT,),
    "waiting": (records.PENDING, records.QUEUED),
    "left-out": (records.SUPPRESSED, records.DECLINED, records.CANCELLED),
}


@route("GET", "/mailings", RESOURCE, "view")
def mailings() -> str:
    page = Page.asked_for()
    return render(
        "mailings.html", page=page, mailings=records.recent_mailings(page.most, page.skip)
    )


@route("GET", "/mailings/new", RESOURCE, "update")
def compose_mailing() -> str:
    return render("compose.html", upload=None, preview=None, headers=())


@route("POST", "/mailings/new", RESOURCE, "update")
def submit_mailing() -> Any:
    form = request.form
    templates = Templates(
        form.get("subject", ""), *(form.get(name, "").strip() or None for name in _PARTS)
    )
    chosen = {
        name: header for name in ("email", "consent") if (header := form.get(f"column-{name}"))
    }
    options = Answers(chosen, None, form.get("encoding", "").strip() or None)
    is_launch = form.get("action") == "launch"
    submit = partial(_submit, templates, options, is_launch)
    return act_once(form.get("previewed") if is_launch else None, submit, _A_REPEAT_WITHIN)


def _submit(templates: Templates, options: Answers, is_launch: bool) -> Any:
    form = request.form
    shown: dict[str, Any] = {"upload": None, "preview": None, "headers": ()}
    try:
        shown["upload"] = upload = the_upload()
        with upload.file.open("rb") as file:
            content = digest_of(templates, options, hashlib.file_digest(file, "sha256").digest())
        if is_launch:
            # Only a program that posts the form by itself has no preview.
            if form.get("previewed", content) == content:
                return _launch(templates, upload, options)
            tell(
                _("The mailing changed after its preview, so nothing was sent. Check it again."),
                "warning",
            )
        counts, mail, notices = preview_mailing(templates, upload.file, options)
        shown["preview"] = {
            "counts": counts,
            "mail": mail and _shown(mail),
            "notices": notices,
            "content": content,
        }
        if form.get("action") == "test" and mail:
            _send_test(mail)
    except OpenQuestions as problem:
        return render(
            "compose.html",
            problem.about("column-email"),
            **shown | {"headers": problem.reading.headers},
        ), 422
    except Refused as problem:
        return render("compose.html", problem.about("file"), **shown), 422
    return render("compose.html", **shown)


def _launch(templates: Templates, upload: Upload, options: Answers) -> Any:
    launched = start_mailing(
        upload.file,
        subject=templates.subject,
        owner=str(the_admin().id),
        columns=options.columns,
        encoding=options.encoding,
        **{name: getattr(templates, name) for name in _PARTS},
    )
    upload.discard()
    audit("launched mailing %d", launched.id)
    return back_to("mailing", mailing_id=launched.id)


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


@route("GET", "/mailings/<int:mailing_id>", RESOURCE, "view", "update")
def mailing(mailing_id: int) -> str:
    found, page = records.find_mailing(mailing_id) or abort(404), Page.asked_for(50)
    view = request.args.get("show", "")
    if view not in _VIEWS:
        view = "problems" if found.failed or found.invalid else "sent"
    return render(
        "mailing.html",
        mailing=found,
        view=view,
        page=page,
        recipients=records.recipients_of(mailing_id, _VIEWS[view], page.most, page.skip),
        lacks_a_worker=bool(found.waiting) and lacks_a_worker(current_runtime()),
    )


@route("POST", "/mailings/<int:mailing_id>/cancel", RESOURCE, "update", "delete")
def cancel_mailing(mailing_id: int) -> Any:
    count = records.cancel_mailing(mailing_id)
    audit("cancelled mailing %d", mailing_id)
    tell(_("Mails that will not be sent: %(count)s.", count=count))
    return back_to(
        "mailing" if the_admin().may(RESOURCE, "view", "update") else "home", mailing_id=mailing_id
    )
