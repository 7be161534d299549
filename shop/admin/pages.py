"""Rendering, in a Jinja environment of our own, so that a host's pages and ours never meet."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from flask import current_app, request, session, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from shop.admin.language import LANGUAGES, language, translate
from shop.admin.rights import Admin
from shop.jobs.runtime import current_runtime

# Keys of the request's environ, and of the app's extensions.
ADMIN_KEY = MOUNT = "shop.admin"
# Not Flask's flashes, which a host's next page would show.
_NOTICES = "shop_notices"
_PLAIN_TAGS = {"a", "b", "br", "code", "em", "i", "li", "ol", "p", "strong", "u", "ul"}
_MAIL_TAGS = _PLAIN_TAGS | {"blockquote", "div", "h1", "h2", "h3", "hr", "table", "td", "th", "tr"}


def tell(text: str, tone: str = "good") -> None:
    """Show this on the next page. The tone is good, warning or critical."""
    session[_NOTICES] = [*session.get(_NOTICES, [])[-3:], [tone, text[:700]]]


def render(template: str, **context: Any) -> str:
    admin: Admin | None = request.environ.get(ADMIN_KEY)
    notices = session.pop(_NOTICES) if _NOTICES in session else []
    page = _environment().get_template(template)
    shared = {
        "admin": admin,
        "notices": notices,
        "has_login": current_app.extensions[MOUNT].has_login,
    }
    return page.render(language=language(), request=request, **shared, **context)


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

    def moment(value: datetime | float, pattern: str = "d MMM y, HH:mm") -> str:
        when = value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)
        return dates.format_datetime(when, pattern, current_runtime().config.timezone, language())

    environment = Environment(
        loader=PackageLoader("shop.admin"),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.i18n"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.install_gettext_callables(translate, None, newstyle=True)  # type: ignore[attr-defined]
    environment.globals.update(url_for=url_for, csrf_token=generate_csrf, languages=LANGUAGES)
    environment.filters.update(
        cleaned=cleaned,
        as_options=lambda values, upper=False: [
            (each, each.upper() if upper else each) for each in values
        ],
        with_code=_with_code,
        translate=translate,
        moment=moment,
        number=lambda value: numbers.format_decimal(value, locale=language()),
        age=lambda seconds: dates.format_timedelta(
            timedelta(seconds=seconds), threshold=1.5, locale=language()
        ),
    )
    return environment
