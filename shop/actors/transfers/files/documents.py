"""JSON and XML, as grids: each kind of record, at any depth, is a sheet with its keys on top."""

import codecs
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from shop.actors.transfers.files.escapes import unspell_controls
from shop.actors.transfers.files.sheets import Rows, Sheet, not_text
from shop.errors import Refused

# Each record with its path in the document, innermost first.
Records = Iterator[tuple[str, dict[str, Any]]]

_DEEPEST = 32
_MOST_KEYS = 2000
_TOO_DEEP = f"The file is nested more than {_DEEPEST} levels deep. Flatten it."


def document_sheets(records: Callable[[], Records]) -> list[Sheet]:
    keys: dict[str, dict[str, None]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    for path, record in records():
        counts[path] += 1
        if not record.keys() <= keys[path].keys():
            keys[path] |= dict.fromkeys(record)
        if len(keys) > _MOST_KEYS or len(keys[path]) > _MOST_KEYS:
            raise Refused("The file is no table: it should repeat one kind of record.")
    return [
        Sheet(path, partial(_rows, records, path, list(keys[path])), count)
        for path, count in counts.most_common()
    ]


def _rows(records: Callable[[], Records], wanted: str, keys: list[str]) -> Rows:
    yield 0, keys
    chosen = (record for path, record in records() if path == wanted)
    for number, record in enumerate(chosen, start=1):
        yield number, ["" if (value := record.get(key)) is None else value for key in keys]


def _put(record: dict[str, Any], key: str, value: Any) -> None:
    """A key that comes twice holds "several values", which no column accepts."""
    record[key] = [...] if key in record and record[key] != value else value


def json_records(path: Path, encoding: str) -> Records:
    import ijson

    # Each open container, with its path and, if it is an object, its record so far.
    stack: list[tuple[str, dict[str, Any] | None]] = [("", None)]
    key = ""
    with path.open("rb") as source:
        try:
            as_utf8 = codecs.EncodedFile(source, "utf-8", encoding)
            for event, value in ijson.basic_parse(as_utf8, multiple_values=True):
                where, record = stack[-1]
                if event == "map_key":
                    key = value
                elif event in ("end_map", "end_array"):
                    stack.pop()
                    if record is not None:
                        yield where, record
                elif event in ("start_map", "start_array"):
                    if record is not None:
                        _put(record, key, [...])
                    inner = f"{where}/{'row' if record is None else key[:100]}"
                    stack.append((inner, {} if event == "start_map" else None))
                    if len(stack) > _DEEPEST + 1:
                        raise Refused(_TOO_DEEP)
                elif record is not None:
                    _put(record, key, value)
                elif value is not None:
                    # A bare value among records is a row with nothing that we know in it.
                    yield f"{where}/row", {"": value}
        except UnicodeError:
            raise not_text() from None
        except (ijson.JSONError, ArithmeticError, ValueError, SystemError) as error:
            cause = str(error).partition("\n")[0][:100].rstrip(". ")
            raise Refused(f"The file is not valid JSON: {cause}.") from None


def xml_records(path: Path) -> Records:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import ParseError, iterparse

    # Each open element, with its path and its record so far.
    stack: list[tuple[Any, str, dict[str, Any]]] = []
    previous = ""
    with path.open("rb") as source:
        try:
            for event, element in iterparse(source, events=("start", "end")):
                tag = _local(element.tag)
                if event == "start":
                    given = {_local(name): value for name, value in element.attrib.items()}
                    stack.append((element, f"{stack[-1][1] if stack else ''}/{tag[:100]}", given))
                    if len(stack) > _DEEPEST:
                        raise Refused(_TOO_DEEP)
                else:
                    _, where, record = stack.pop()
                    if stack:
                        text = (
                            unspell_controls(element.text or "") if previous == "start" else [...]
                        )
                        _put(stack[-1][2], tag, text)
                        # Or the tree would grow with the file.
                        del stack[-1][0][:]
                    if record:
                        yield where, record
                previous = event
        except DefusedXmlException:
            raise Refused("The file declares XML entities, which are refused.") from None
        except (ParseError, ValueError, LookupError) as error:
            raise Refused(f"The file is not valid XML: {error}.") from None


def _local(name: str) -> str:
    return name.rpartition("}")[2]
