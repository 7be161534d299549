"""English and French. A host's own Flask-Babel chooses the language, and is otherwise untouched."""

from functools import cache
from importlib.resources import files

from flask import current_app, request

from shop.host.flask_context import babel_of
from shop.host.runtime import current_runtime
from shop.texts import Text

LANGUAGES = {"en": "English", "fr": "Français"}
COOKIE = "shop_admin_language"


def chosen_language() -> str | None:
    choices = (request.args.get("lang"), request.cookies.get(COOKIE))
    return next((choice for choice in choices if choice in LANGUAGES), None)


def preferred_language() -> str:
    accepted = request.accept_languages.best_match(LANGUAGES)
    return chosen_language() or accepted or current_runtime().config.locale[:2].lower()


def language() -> str:
    if (babel := babel_of(current_app)) and not chosen_language():
        wanted = str(babel.get_locale())[:2]
    else:
        wanted = preferred_language()
    return wanted if wanted in LANGUAGES else "en"


@cache
def _catalog(code: str) -> dict[str, str]:
    """English has one too, which gives the page's controls in place of commands and flags."""
    from babel.messages import pofile

    with (files("shop.admin") / "translations" / f"{code}.po").open("rb") as source:
        entries = pofile.read_po(source)
    return {str(each.id): str(each.string) for each in entries if each.id and each.string}


def translations() -> dict[str, str]:
    return _catalog(language())


def translate(text: str) -> str:
    return translations().get(text, text)


def in_page_words(text: str | None) -> str:
    """A reason of ours. Any other, such as a server's, stays as it is."""
    return Text(text or "").translated(translate)


def _(text: str, /, **facts: object) -> str:
    return translate(text) % facts
