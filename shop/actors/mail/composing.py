"""Building a mail from templates, in the caller and in the customer's locale."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from email import policy
from email.errors import MessageError
from email.headerregistry import Address, BaseHeader, HeaderRegistry
from email.message import EmailMessage
from functools import lru_cache
from typing import Any, cast

from flask import has_request_context, render_template
from jinja2 import TemplatesNotFound

from shop.actors.mail.folding import one_line
from shop.errors import Refused
from shop.host.flask_context import babel_of
from shop.host.runtime import current_runtime
from shop.host.scope import in_job_context
from shop.texts import Text


class _HeaderClasses(HeaderRegistry):
    """Python's own makes a class for every header, which is slow and leaves much garbage."""

    def __getitem__(self, name: str) -> type[BaseHeader]:
        return _header_class(name.lower())

    def __call__(self, name: str, value: Any) -> BaseHeader:
        is_short = type(value) is str and len(value) < 1000
        return _parsed_header(name, value) if is_short else super().__call__(name, value)


@lru_cache(maxsize=64)
def _parsed_header(name: str, value: str) -> BaseHeader:
    """Python parses a header again at each look, and most are the same for a whole mailing."""
    return _header_class(name.lower())(name, value)


@lru_cache(maxsize=256)
def _header_class(name: str) -> type[BaseHeader]:
    return cast(HeaderRegistry, policy.default.header_factory)[name]


_POLICY = policy.default.clone(header_factory=_HeaderClasses())


def compose(
    template: str,
    to: str | tuple[str, str],
    context: Mapping[str, Any] | None = None,
    *,
    locale: str | None = None,
) -> EmailMessage:
    """Render `subject.txt`, and `body.txt` or `body.html` or both, from that template folder.

    `subject.fr.txt` and the like win for their locale. `to` is an address, or (name, address).
    """
    runtime = current_runtime()
    usable = re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", locale or "")
    chosen = usable[0].replace("-", "_") if usable else runtime.config.locale
    variants = dict.fromkeys([f".{chosen}", f".{chosen.partition('_')[0].lower()}", ""])

    def render(name: str, extension: str) -> str | None:
        names = [f"{template}/{name}{variant}.{extension}" for variant in variants]
        try:
            found = runtime.app.jinja_env.select_template(names)
        except TemplatesNotFound:
            return None
        return render_template(found, **{"locale": chosen, **(context or {})})

    def render_all() -> tuple[str | None, str | None, str | None]:
        with ExitStack() as setting:
            if babel := babel_of(runtime.app):
                setting.enter_context(babel.force_locale(chosen))
            return render("subject", "txt"), render("body", "txt"), render("body", "html")

    subject, text, html = (
        render_all() if has_request_context() else in_job_context(runtime, render_all)
    )
    if subject is None or (text is None and html is None):
        raise Refused(
            Text(
                'The mail template "{}" is incomplete. The app\'s templates need '
                "{}/subject.txt, and {}/body.txt or {}/body.html.",
                template,
                template,
                template,
                template,
            )
        )
    return assemble(to, subject, text, html)


def assemble(
    to: str | tuple[str, str], subject: str, text: str | None, html: str | None
) -> EmailMessage:
    message = EmailMessage(_POLICY)
    try:
        if isinstance(to, str):
            message["To"] = to.strip()
        else:
            local, _, domain = to[1].strip().rpartition("@")
            message["To"] = Address(one_line(to[0]), local, domain)
        message["Subject"] = one_line(subject)
    except (ValueError, IndexError, AttributeError, MessageError) as error:
        raise Refused(Text('The recipient "{}" is no valid address.', to)) from error
    if text is None:
        message.set_content(html or "", subtype="html")
    else:
        message.set_content(text)
        if html is not None:
            message.add_alternative(html, subtype="html")
    return message
