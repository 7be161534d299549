"""The way out, for a template that shows none."""

import re
from dataclasses import replace

from shop.actors.mailings.templates import Templates

_WORDS = {
    "en": "Unsubscribe",
    "fr": "Se désinscrire",
    "de": "Abmelden",
    "es": "Darse de baja",
    "it": "Annulla l’iscrizione",
    "nl": "Afmelden",
    "pl": "Wypisz się",
    "pt": "Cancelar a subscrição",
}


def with_a_footer(templates: Templates, locale: str) -> Templates:
    """In the language that its HTML declares, or else in the shop's."""
    text, html = templates.text or "", templates.html or ""
    declared = re.search(r"""(?i)<html[^<>]{0,300}\slang=["']?([a-z]{2})""", html)
    words = _WORDS.get((declared[1] if declared else locale[:2]).lower(), _WORDS["en"])
    if templates.lacks_the_link("text"):
        text = f"{text.rstrip()}\n\n-- \n{words}: {{{{ unsubscribe_url }}}}"
    if templates.lacks_the_link("html"):
        end = max((each.start() for each in re.finditer("(?i)</body>", html)), default=len(html))
        link = f'<p style="font-size:12px"><a href="{{{{ unsubscribe_url }}}}">{words}</a></p>'
        html = html[:end] + link + html[end:]
    return replace(templates, text=text or None, html=html or None)
