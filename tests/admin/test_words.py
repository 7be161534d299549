"""Every text of the back office has its French, and no reason sends a person to the command line."""

import ast
import pickle
import re
import string

import pytest
from babel.messages import pofile
from babel.messages.extract import extract_from_dir

import shop.purge  # noqa: F401
from shop.admin.language import _catalog
from shop.health.findings import WORDINGS
from shop.schedule.tasks import PURGES, declared_tasks
from shop.texts import Text, with_wording, wordings_of
from tests.support.site import ROOT

# Where the reasons come from that a page can show.
SOURCES = [
    *("actors/mail/*.py", "actors/mailings/*.py", "actors/transfers/**/*.py", "catalog/*.py"),
    *("actors/notify/__init__.py", "limits/waits.py", "limits/merging.py", "schedule/runs.py"),
    *("jobs/reasons.py", "records/cancelling.py", "batches/cancelling.py", "host/time_limits.py"),
    *("limits/unique_for.py", "middleware/dead_letters.py", "worker/trials.py"),
    "records/expiry.py",
]
# Their first argument is a wording, even if it is only a part of a sentence.
MAKERS = ("Text", "CellError", "Unusable", "Unreadable")
SENTENCE = re.compile(r"([A-Z][a-z]*|XLSX|The DSN) [a-z].*[.?}]")


def page_texts():
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    texts = {found[2] for found in extract_from_dir(ROOT / "shop/admin", methods)}
    return texts | {text for wording in WORDINGS.values() for text in wording}


def strings_in(node):
    """Docstrings, logs and mistakes of code are left out."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if called.startswith(("log.", "sentry.")) or called in (
        "ConfigurationError",
        "importer",
        "exporter",
    ):
        return
    if called in MAKERS and isinstance(node.args[0], ast.Constant):
        yield "wording", node.args[0].value
    if isinstance(node, ast.JoinedStr):
        yield "f-string", "".join(p.value if type(p) is ast.Constant else "{}" for p in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield "constant", node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def strings(kind, patterns):
    files = [file for pattern in patterns for file in (ROOT / "shop").glob(pattern)]
    found = {each for file in files for each in strings_in(ast.parse(file.read_text()))}
    return {text for its_kind, text in found if its_kind == kind}


def wordings():
    made = {each for each in strings("wording", ["**/*.py"]) if re.search("[a-z]", each)}
    return made | set(filter(SENTENCE.fullmatch, strings("constant", SOURCES)))


def translations(language):
    with (ROOT / f"shop/admin/translations/{language}.po").open("rb") as source:
        return {each.id: each.string for each in pofile.read_po(source) if each.id and each.string}


def test_every_text_of_a_page_and_every_reason_has_its_french():
    assert len(wordings()) > 150
    tasks = {declared_tasks[name].value.function.__doc__ for name in PURGES}
    assert (page_texts() | wordings() | tasks) - translations("fr").keys() == set()


def test_no_reason_loses_its_wording_in_an_f_string():
    assert list(filter(SENTENCE.fullmatch, strings("f-string", SOURCES))) == []


@pytest.mark.parametrize("language", ["en", "fr"])
def test_no_reason_names_a_flag_or_a_value_that_it_lacks(language):
    for wording in wordings():
        shown = _catalog(language).get(wording, wording)
        assert " --" not in shown
        if count := sum(name is not None for _, name, *_ in string.Formatter().parse(wording)):
            assert shown.format(*["7"] * count)


def test_a_stored_reason_is_translated_around_its_values():
    made = Text("The {} {} {}.", "price", "is not a number", Text("is not a number"))
    english, stored = "".join(made), wordings_of(pickle.loads(pickle.dumps(made)))
    french = with_wording(english, stored).translated(_catalog("fr").get)
    assert french == "La valeur is not a number de price n’est pas un nombre."


def test_a_reason_that_has_been_changed_since_is_shown_as_it_is():
    stored = wordings_of(Text("Mails that failed: {}.", 3))
    assert type(with_wording("Mails that failed: 4.", stored)) is str
