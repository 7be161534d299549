"""A mailing's templates. Staff write them, so they run in Jinja's sandbox."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.message import EmailMessage
from functools import cached_property
from typing import Any
from urllib.parse import quote

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, meta
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shop.actors.mail.composing import assemble
from shop.errors import Refused, unknown_name

_LONGEST = 2 * 2**20
_UNSUBSCRIBE = "unsubscribe_url"
_LABELS = {"subject": "subject", "text": "text", "html": "HTML", _UNSUBSCRIBE: "unsubscribe URL"}


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "**" or not numbers:
            raise SecurityError("powers and repeated text are not allowed")
        return left * right


@dataclass(frozen=True)
class Templates:
    subject: str
    text: str | None = None
    html: str | None = None
    unsubscribe_url: str | None = None
    sender: str | None = None

    @cached_property
    def _compiled(self) -> dict[str, tuple[Template, set[str]]]:
        if not self.subject.strip() or not (self.text or self.html):
            raise Refused("A mailing needs a subject, and a text or an HTML template.")
        compiled = {}
        for part, label in _LABELS.items():
            if not (source := getattr(self, part)):
                continue
            if len(source) > _LONGEST or "\0" in source:
                raise Refused(f"The mailing's {label} must be text, of 2 MB at most.")
            sandbox = _Sandbox(undefined=StrictUndefined, autoescape=part == "html")
            try:
                names = meta.find_undeclared_variables(sandbox.parse(source))
                compiled[part] = sandbox.from_string(source), names
            except TemplateSyntaxError as error:
                raise Refused(
                    f"The mailing's {label} has a syntax error on line {error.lineno}: "
                    f"{error.message}"
                ) from None
            except RecursionError:
                raise Refused(f"The mailing's {label} is nested too deeply.") from None
        return compiled

    @cached_property
    def variables(self) -> set[str]:
        """Those that each recipient must bring."""
        used = {name for _, names in self._compiled.values() for name in names}
        return used - {_UNSUBSCRIBE} if self.unsubscribe_url else used

    def check(self, given: Collection[str]) -> None:
        for name in sorted(self.variables.difference(given)):
            raise Refused(f"The template cannot be filled. {unknown_name('variable', name, given)}")

    def render(self, address: str, variables: Mapping[str, Any]) -> EmailMessage:
        values = dict(variables)
        if url := self._render(_UNSUBSCRIBE, values):
            url = values[_UNSUBSCRIBE] = quote(url.strip(), safe="%/:?&=@+#~!$*;")
            if not url.startswith(("https://", "http://", "mailto:")):
                raise Refused("The unsubscribe URL must start with https://, http:// or mailto:.")
        subject, text, html = (self._render(part, values) for part in ("subject", "text", "html"))
        message = assemble(address, subject or "", text, html)
        if self.sender:
            message["From"] = self.sender
        if url:
            # Raw: folded as other headers are, a long URL turns into encoded words.
            message.set_raw("List-Unsubscribe", f"<{url}>")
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
                    raise TemplateError("it gives more than 2 MB")
        except Exception as error:
            raise Refused(f"The mailing's {_LABELS[part]} cannot be rendered: {error}.") from error
        return "".join(pieces)
