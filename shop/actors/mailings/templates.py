"""A mailing's templates. Staff write them, so they run in Jinja's sandbox."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.message import EmailMessage
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, meta
from jinja2.exceptions import SecurityError
from jinja2.filters import do_urlencode
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shop.actors.mail.composing import assemble
from shop.actors.mailings.unsubscribing import TOKEN
from shop.errors import Refused, unknown_name
from shop.texts import Text

_LONGEST = 2 * 2**20
_UNSUBSCRIBE = "unsubscribe_url"
_LABELS = {
    "subject": Text("subject"),
    "text": Text("text"),
    "html": "HTML",
    _UNSUBSCRIBE: Text("unsubscribe URL"),
}
_SCHEMES = ("https://", "http://", "mailto:")
# As Mailchimp, Salesforce, Mailgun, ActiveCampaign, MailerLite and Campaign Monitor write them.
_MERGE_TAG = re.compile(
    r"\*\|[\w:]{1,40}\|\*|%%[\w.]{1,40}%%|%recipient[\w.]{0,40}%|\{\$\w{1,40}\}"
    r"|%(?:(?:first|last|full)_?name|email|unsub\w{0,20})%|\[(?:firstname|unsubscribe)\b[^\]]{0,40}\]",
    re.IGNORECASE,
)


class _Quoted(str):
    """Fit for a URL already."""


def _quote_value(value: Any, may_be_whole: bool) -> str:
    """A `+` in an address would otherwise arrive as a space."""
    is_whole = may_be_whole and str(value).startswith(_SCHEMES)
    return str(value) if is_whole or isinstance(value, _Quoted) else quote(str(value), safe="")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "**" or not numbers:
            raise SecurityError(Text("powers and repeated text are not allowed"))
        return left * right


@dataclass(frozen=True)
class Templates:
    subject: str
    text: str | None = None
    html: str | None = None
    unsubscribe_url: str | None = None
    sender: str | None = None
    # It has no unsubscribe link, and also reaches those who have unsubscribed.
    is_for_everyone: bool = False

    @cached_property
    def _compiled(self) -> dict[str, tuple[Template, set[str]]]:
        if not self.subject.strip() or not (self.text or self.html):
            raise Refused("A mailing needs a subject, and a text or an HTML template.").about(
                "text" if self.subject.strip() else "subject"
            )
        compiled = {}
        for part, label in _LABELS.items():
            if not (source := getattr(self, part)):
                continue
            if len(source) > _LONGEST or "\0" in source:
                raise Refused(Text("The mailing's {} must be text, of 2 MB at most.", label)).about(
                    part
                )
            sandbox = _Sandbox(undefined=StrictUndefined, autoescape=part == "html")
            if part == _UNSUBSCRIBE:
                sandbox.finalize = partial(_quote_value, may_be_whole=source.lstrip()[:1] == "{")
                sandbox.filters["urlencode"] = lambda value: _Quoted(do_urlencode(value))
            try:
                names = meta.find_undeclared_variables(sandbox.parse(source))
                compiled[part] = sandbox.from_string(source), names
            except TemplateSyntaxError as error:
                if found := re.search(
                    r"\{\{ *(\w+(?: \w+)+) *\}\}",
                    "".join(source.splitlines()[error.lineno - 1 : error.lineno])[:2000],
                ):
                    name = found[1].lower().replace(" ", "_")
                    raise Refused(
                        Text("A variable's name has no space. Write {{{{ {} }}}}.", name)
                    ).about(part) from None
                raise Refused(
                    Text(
                        "The mailing's {} has a syntax error on line {}: {}",
                        label,
                        error.lineno,
                        error.message,
                    )
                ).about(part) from None
            except RecursionError:
                raise Refused(Text("The mailing's {} is nested too deeply.", label)).about(
                    part
                ) from None
        return compiled

    @cached_property
    def variables(self) -> set[str]:
        """Those that each recipient must bring."""
        used = {name for _, names in self._compiled.values() for name in names}
        return used - {_UNSUBSCRIBE, TOKEN} if self.unsubscribe_url else used

    @property
    def has_our_link(self) -> bool:
        return TOKEN in (self.unsubscribe_url or "")

    def lacks_the_link(self, part: str) -> bool:
        return part in self._compiled and _UNSUBSCRIBE not in self._compiled[part][1]

    def refuse_foreign_syntax(self) -> None:
        """What Jinja would accept, and every recipient would get wrong."""
        for part in self._compiled:
            label = _LABELS[part]
            for line, kind, text in _Sandbox().lex(getattr(self, part)):
                if kind == "data" and (tag := _MERGE_TAG.search(text)):
                    raise Refused(
                        Text(
                            "The mailing's {} has another tool's merge tag, {}. Write it as {{{{ "
                            "first_name }}}} or {{{{ unsubscribe_url }}}}.",
                            label,
                            tag[0],
                        )
                    ).about(part)
                if kind == "comment" and not text[0].isspace() and re.search("[{}]", text[:-2]):
                    raise Refused(
                        Text(
                            'In the mailing\'s {}, "{{#" on line {} opens a comment, which '
                            'would swallow the text after it. Write "{{ #" with a space.',
                            label,
                            line,
                        )
                    ).about(part)

    def check(self, given: Collection[str]) -> None:
        for name in sorted(self.variables.difference(given)):
            part = next(part for part, (_, names) in self._compiled.items() if name in names)
            cause = unknown_name(
                "variable", name, {*given, *[_UNSUBSCRIBE] * bool(self.unsubscribe_url)}
            )
            raise Refused(Text("The template cannot be filled. {}", cause)).about(part)

    def render(self, address: str, variables: Mapping[str, Any]) -> EmailMessage:
        values = dict(variables)
        if url := self._render(_UNSUBSCRIBE, values):
            url = values[_UNSUBSCRIBE] = quote(url.strip(), safe="%/:?&=@+#~!$*;")
            if not url.startswith(_SCHEMES):
                raise Refused(
                    "The unsubscribe URL must start with https://, http:// or mailto:."
                ).about(_UNSUBSCRIBE)
        subject, text, html = (self._render(part, values) for part in ("subject", "text", "html"))
        message = assemble(address, subject or "", text, html)
        if self.sender:
            message["From"] = self.sender
        if url:
            message["List-Unsubscribe"] = f"<{url}>"
            if url.startswith("https://"):
                message["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
        return message

    def _render(self, part: str, values: Mapping[str, Any]) -> str | None:
        if part not in self._compiled:
            return None
        pieces, size = [], 0
        try:
            for piece in self._compiled[part][0].generate(values):
                pieces.append(piece)
                if (size := size + len(piece)) > _LONGEST:
                    raise TemplateError(Text("it gives more than 2 MB"))
        except Exception as error:
            raise Refused(
                Text("The mailing's {} cannot be rendered: {}.", _LABELS[part], error)
            ).about(part) from error
        return "".join(pieces)
