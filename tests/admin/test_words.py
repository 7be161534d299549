"""Every text of the back office has its French, and no reason sends a person to the command line."""

import ast
import re

import pytest
from babel.messages import pofile
from babel.messages.extract import extract_from_dir

from shop.admin.reasons import reworded
from shop.health.findings import WORDINGS
from tests.support.site import ROOT

# Where the reasons come from that a page can show.
SOURCES = [
    *("actors/mail/*.py", "actors/mailings/*.py", "actors/transfers/**/*.py", "catalog/*.py"),
    *("actors/notify/__init__.py", "limits/waits.py", "limits/merging.py", "schedule/runs.py"),
    *("jobs/reasons.py", "records/cancelling.py", "batches/cancelling.py", "host/time_limits.py"),
    *("middleware/flow_control.py", "worker/trials.py"),
]


def page_texts():
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    texts = {found[2] for found in extract_from_dir(ROOT / "shop/admin", methods)}
    return texts | {text for wording in WORDINGS.values() for text in wording}


def strings_in(node):
    """With 7 for each value that is filled in. Docstrings, logs and mistakes of code are left out."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if called.startswith("log.") or called in ("ConfigurationError", "importer", "exporter"):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            getattr(part, "value", "") if isinstance(part, ast.Constant) else "7"
            for part in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def sentences():
    files = [file for pattern in SOURCES for file in (ROOT / "shop").glob(pattern)]
    texts = {text for file in files for text in strings_in(ast.parse(file.read_text()))}
    parts = {part for text in texts for part in re.split(r"(?<=[.?]) (?=[A-Z`7])", text)}
    return sorted(each for each in parts if re.fullmatch(r"[A-Z][a-z]* [a-z].* .*[.?7]", each))


def test_every_text_of_a_page_has_its_french():
    with (ROOT / "shop/admin/translations/fr.po").open("rb") as source:
        assert page_texts() - {each.id for each in pofile.read_po(source) if each.string} == set()


def test_every_reason_has_its_french():
    assert len(sentences()) > 100
    assert [each for each in sentences() if reworded(each, "fr") == each] == []


@pytest.mark.parametrize("language", ["en", "fr"])
def test_no_reason_names_a_flag(language):
    assert [each for each in sentences() if " --" in reworded(each, language)] == []


def test_a_reason_is_reworded_around_the_values_that_it_quotes():
    stored = 'The price "is not a number" is not a number. Somebody else wrote this.'
    assert (
        reworded(stored, "fr")
        == 'La valeur "is not a number" de price n’est pas un nombre. Somebody else wrote this.'
    )
