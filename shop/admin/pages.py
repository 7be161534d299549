"""Rendering, in a Jinja environment of our own, so that a host's pages and ours never meet."""

import secrets
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import urlencode

from flask import current_app, request, session, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from shop.admin.filters import SEARCH_DEPTH, filters_given
from shop.admin.host_routes import MOUNT
from shop.admin.language import LANGUAGES, in_page_words, language, translate
from shop.failed.listing import COUNT_CAP
from shop.host.runtime import current_runtime
from shop.host.switches import read_switches

# A key of the request's environ.
ADMIN_KEY = "shop.admin"
# Not Flask's flashes, which a host's next page would show.
_NOTICES = "shop_notices"
_PLAIN_TAGS = {"a", "b", "br", "code", "em", "i", "li", "ol", "p", "strong", "u", "ul"}
_MAIL_TAGS = _PLAIN_TAGS | {"blockquote", "div", "h1", "h2", "h3", "hr", "table", "td", "th", "tr"}


def tell(text: str, tone: str = "good", at: str = "") -> None:
    """Show this on the next page, at the top or in that section. Good, warning or critical.

    Say what the click has done, and not how things stand: the page under it goes on changing.
    """
    session[_NOTICES] = [*pending_notices()[-3:], [tone, text[:700], at]]


def pending_notices() -> list[list[str]]:
    return list(session.get(_NOTICES, []))


def replace_notices(notices: list[list[str]]) -> None:
    session[_NOTICES] = notices


@dataclass(frozen=True)
class Page:
    """One page of a long list."""

    number: int
    size: int

    @classmethod
    def asked_for(cls, size: int = 25) -> "Page":
        return cls(min(max(1, request.args.get("page", 1, type=int)), 10**6), size)

    @property
    def skip(self) -> int:
        return (self.number - 1) * self.size

    @property
    def most(self) -> int:
        """One more than is shown, which tells whether there is a next page."""
        return self.size + 1


def render(template: str, problem: Exception | str | None = None, **context: Any) -> str:
    # A page that only refreshes itself must leave them to the one that the click leads to.
    is_refresh = "X-Refresh" in request.headers
    notices = session.pop(_NOTICES) if _NOTICES in session and not is_refresh else []
    shared = {
        "admin": request.environ.get(ADMIN_KEY),
        "notices": [[*each, ""][:3] for each in notices],
        "has_login": current_app.extensions[MOUNT].has_login,
        "problem": problem and in_page_words(str(problem)),
        "bad_field": getattr(problem, "field", None),
        "filters": filters_given() if request.method == "GET" else {},
        "once": secrets.token_urlsafe(12),
        "zone": str(current_runtime().config.timezone),
    }
    page = _environment().get_template(template)
    return page.render(language=language(), request=request, **shared, **context)


def _here(**changes: Any) -> str:
    """This page's address, with those arguments changed. None takes one out."""
    anchor = changes.pop("_anchor", None)
    arguments = {
        name: each for name, each in (request.args.to_dict() | changes).items() if each is not None
    }
    return f"?{urlencode(arguments)}" + (f"#{anchor}" if anchor else "")


def cleaned(html: str, as_mail: bool = False) -> Markup:
    import nh3

    return Markup(
        nh3.clean(
            html,
            tags=_MAIL_TAGS if as_mail else _PLAIN_TAGS,
            attributes={"a": {"href"}},
            url_schemes={"http", "https", "mailto"},
        )
    )


def _with_code(text: str) -> Markup:
    """Commands stand between backticks."""
    parts = [escape(part) for part in text.split("`")]
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


@cache
def _environment() -> Environment:
    from babel import dates, numbers
    from flask_wtf.csrf import generate_csrf

    def moment(value: datetime | float, pattern: str = "") -> str:
        when = value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)
        zone = current_runtime().config.timezone
        text = dates.format_datetime(when, pattern or "d MMM y, HH:mm:ss", zone, language())
        return text if pattern else f"{text} {when.astimezone(zone).tzname()}"

    def number(value: float) -> str:
        return numbers.format_decimal(value, locale=language())

    def duration(seconds: float | None) -> str:
        if seconds is None:
            return "–"
        if seconds < 1:
            return f"{number(round(seconds * 1000))} ms"
        if seconds < 90:
            return f"{number(round(seconds, 1))} s"
        return dates.format_timedelta(timedelta(seconds=seconds), threshold=1.5, locale=language())

    def ago(when: datetime) -> str:
        since = min(when - datetime.now(UTC), -timedelta(seconds=1))
        return dates.format_timedelta(since, threshold=1.5, add_direction=True, locale=language())

    environment = Environment(
        loader=PackageLoader("shop.admin"),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.i18n"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.install_gettext_callables(translate, None, newstyle=True)  # type: ignore[attr-defined]
    environment.globals.update(
        url_for=url_for,
        here=_here,
        csrf_token=generate_csrf,
        languages=LANGUAGES,
        count_cap=COUNT_CAP,
        search_depth=SEARCH_DEPTH,
        is_paused=lambda queue: queue in read_switches(current_runtime().database).paused,
    )
    environment.filters.update(
        cleaned=cleaned,
        as_options=lambda values, upper=False: [
            (each, each.upper() if upper else each) for each in values
        ],
        with_code=_with_code,
        translate=translate,
        moment=moment,
        number=number,
        capped=lambda count: f"{number(COUNT_CAP)}+" if count > COUNT_CAP else number(count),
        duration=duration,
        ago=ago,
        percent=lambda share: numbers.format_percent(share, locale=language()),
        reason=in_page_words,
        day=lambda text: dates.format_date(date.fromisoformat(text), locale=language()),
    )
    return environment
