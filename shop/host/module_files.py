"""Which files of a package declare something, told without importing them.

A host may list its whole package, and importing its scripts would run them.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_HOOKS = ("on_reset", "on_cache_clear", "oauth_token")
_OURS = ("actor", "listen", "recurring", "importer", "exporter", *_HOOKS)
_ANY_OF_OURS = "|".join(_OURS)
_USE = re.compile(rf"\bshop\.(?:\w+\.)?(?:{_ANY_OF_OURS})\b|(?<![\w.])(?:{_ANY_OF_OURS})[(,]")
_MENTION = re.compile(rf"{_USE.pattern}|\b(?:{_ANY_OF_OURS}) as ")
_IMPORT_OF_SHOP = re.compile(r"^(?:from|import) .*\bshop\b", re.MULTILINE)
_SKIPPED = ("test_", "tests", "conftest", "migrations", "__main__")


def declaring_files(root: Path) -> list[tuple[str, ...]]:
    """Each as the parts of its module's name."""
    sources = {
        parts: path.read_text("utf-8", "replace")
        for path in sorted(root.rglob("*.py"))
        if _is_product_code(parts := path.relative_to(root).with_suffix("").parts)
    }
    aliases = {parts: set(_aliases_in(source)) for parts, source in sources.items()}
    names = "|".join(set(_OURS).union(*aliases.values()))
    decorator = re.compile(rf"^@(?:shop\.command|(?:\w+\.)*(?:{names}))\b", re.MULTILINE)
    return [parts for parts, source in sources.items() if decorator.search(source)]


def _is_product_code(parts: tuple[str, ...]) -> bool:
    return all(part.isidentifier() and not part.startswith(_SKIPPED) for part in parts)


def _aliases_in(source: str) -> Iterator[str]:
    """Names that may stand for one of our decorators, as in `mail_job = shop.actor(...)`."""
    # Parsing is slow, and most files give no cause to.
    if not (_IMPORT_OF_SHOP.search(source) and _MENTION.search(source)):
        return
    lines = source.split("\n")
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.ImportFrom(names=names):
                    yield from (each.asname for each in names if each.asname and each.name in _OURS)
                case (
                    ast.Assign(targets=[ast.Name(name)])
                    | ast.AnnAssign(target=ast.Name(name))
                    | ast.FunctionDef(name, decorator_list=[])
                ) if _USE.search("\n".join(lines[statement.lineno - 1 : statement.end_lineno])):
                    yield name
