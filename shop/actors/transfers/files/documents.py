"""JSON and XML, as grids: each kind of record, at any depth, is a sheet with its keys on top.

A record's row also has the fields of its single children, as `pricing/amount`, and those of
the records around it, as `../title`.
"""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shop.actors.transfers.files.cells import SEVERAL
from shop.actors.transfers.files.encodings import not_text
from shop.actors.transfers.files.escapes import unspell_controls
from shop.actors.transfers.files.sheets import Rows, Sheet
from shop.errors import Refused
from shop.texts import Text

_DEEPEST = 32
_MOST_KEYS = 2000
_MOST_PATHS = 500
_TOO_DEEP = Text("The file is nested more than {} levels deep. Flatten it.", _DEEPEST)


@dataclass(slots=True)
class Record:
    path: str
    parent: "Record | None"
    # Its place in the document.
    number: int
    fields: dict[str, Any] = field(default_factory=dict)
    repeated: tuple[str, ...] = ()

    def put(self, key: str, value: Any) -> None:
        self.fields[key] = SEVERAL if self.fields.get(key, value) != value else value

    def put_child(self, key: str, value: Any, child: "Record") -> None:
        if key not in self.fields:
            if len(self.fields) < _MOST_PATHS:
                self.fields |= {f"{key}/{name}": each for name, each in child.fields.items()}
        elif key not in self.repeated:
            self.repeated += (key,)
            copied = [name for name in self.fields if name.startswith(f"{key}/")]
            self.fields |= dict.fromkeys(copied, SEVERAL)
        self.put(key, value)

    def ancestors(self) -> Iterator["Record"]:
        record = self
        while record.parent:
            yield (record := record.parent)


# Each when it ends, so the innermost comes first.
Records = Callable[[], Iterator[Record]]


@dataclass
class _Kind:
    first: Record
    count: int = 0
    # Whether each key ever has a plain value.
    keys: dict[str, bool] = field(default_factory=dict)


def document_sheets(records: Records) -> list[Sheet]:
    kinds: dict[str, _Kind] = {}
    for record in records():
        kind = kinds.get(record.path) or kinds.setdefault(record.path, _Kind(record))
        kind.count += 1
        for key, value in record.fields.items():
            if not kind.keys.get(key):
                kind.keys[key] = value is not SEVERAL
        if len(kinds) > _MOST_KEYS or len(kind.keys) > _MOST_KEYS + _MOST_PATHS:
            raise Refused("The file is no table: it should repeat one kind of record.")
    return [
        Sheet(path, partial(_rows, records, kinds, path), kind.count, is_document=True)
        for path, kind in sorted(kinds.items(), key=lambda each: -each[1].count)
    ]


def _rows(records: Records, kinds: dict[str, _Kind], path: str) -> Rows:
    own = [key for key, is_plain in kinds[path].keys.items() if is_plain or "/" not in key]
    around = [
        (level, kinds[outer.path], keys)
        for level, outer in enumerate(kinds[path].first.ancestors())
        if (keys := _keys_beside(kinds[outer.path], path))
    ]
    yield 0, own + ["../" * (level + 1) + key for level, _, keys in around for key in keys]
    # A record's fields may follow its children, so a second reading runs ahead for each level.
    ahead = {level: _of_kind(records, kind) for level, kind, _ in around}
    current: dict[int, Record] = {}
    for number, record in enumerate(_of_kind(records, kinds[path]), start=1):
        cells = [record.fields.get(key) for key in own]
        ancestors = list(record.ancestors()) if around else []
        for level, _, keys in around:
            while level not in current or current[level].number < ancestors[level].number:
                current[level] = next(ahead[level])
            cells += [current[level].fields.get(key) for key in keys]
        yield number, ["" if cell is None else cell for cell in cells]


def _keys_beside(outer: _Kind, inner_path: str) -> list[str]:
    branch = inner_path.removeprefix(outer.first.path).split("/")[1]
    return [key for key, is_plain in outer.keys.items() if is_plain and key.split("/")[0] != branch]


def _of_kind(records: Records, kind: _Kind) -> Iterator[Record]:
    if kind.count == 1:
        return iter([kind.first])
    return (record for record in records() if record.path == kind.first.path)


def json_records(path: Path, encoding: str) -> Iterator[Record]:
    import ijson

    # Each open container, with its path, its key, and the nearest object: itself, if it is one.
    stack: list[tuple[str, str | None, Record | None, bool]] = [("", None, None, False)]
    key = ""
    with path.open("rb") as source:
        try:
            events = ijson.basic_parse(
                codecs.EncodedFile(source, "utf-8", encoding), multiple_values=True
            )
            for number, (event, value) in enumerate(events):
                where, under, record, is_object = stack[-1]
                if event == "map_key":
                    key = value
                elif event in ("start_map", "start_array"):
                    inner = f"{where}/{key[:100].replace('/', ' ') if is_object else 'row'}"
                    opens_object = event == "start_map"
                    nearest = Record(inner, record, number) if opens_object else record
                    stack.append((inner, key if is_object else None, nearest, opens_object))
                    if len(stack) > _DEEPEST + 1:
                        raise Refused(_TOO_DEEP)
                elif event == "end_map" and record:
                    stack.pop()
                    if under is not None and record.parent:
                        record.parent.put_child(under, SEVERAL, record)
                    yield record
                elif event == "end_array":
                    stack.pop()
                    if under is not None and record:
                        record.put(under, SEVERAL)
                elif is_object and record:
                    record.put(key, value)
                elif value is not None:
                    # A bare value among records is a row with nothing that we know in it.
                    yield Record(f"{where}/row", record, number, {"": value})
        except UnicodeError:
            raise not_text() from None
        except (ijson.JSONError, ArithmeticError, ValueError, SystemError) as error:
            cause = str(error).partition("\n")[0][:100].rstrip(". ")
            raise Refused(Text("The file is not valid JSON: {}.", cause)) from None


def xml_records(path: Path) -> Iterator[Record]:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import ParseError, iterparse

    stack: list[tuple[Any, Record]] = []
    previous = ""
    with path.open("rb") as source:
        try:
            for number, (event, element) in enumerate(iterparse(source, events=("start", "end"))):
                tag = _local(element.tag)
                if event == "start":
                    parent = stack[-1][1] if stack else None
                    given = {_local(name): value for name, value in element.attrib.items()}
                    where = f"{parent.path if parent else ''}/{tag[:100]}"
                    stack.append((element, Record(where, parent, number, given)))
                    if len(stack) > _DEEPEST:
                        raise Refused(_TOO_DEEP)
                else:
                    _, record = stack.pop()
                    if record.parent:
                        is_leaf = previous == "start"
                        text = unspell_controls(element.text or "") if is_leaf else SEVERAL
                        record.parent.put_child(tag, text, record)
                        # Or the tree would grow with the file.
                        del stack[-1][0][:]
                    if record.fields:
                        yield record
                previous = event
        except DefusedXmlException:
            raise Refused("The file declares XML entities, which are refused.") from None
        except (ParseError, ValueError, LookupError) as error:
            raise Refused(Text("The file is not valid XML: {}.", error)) from None


def _local(name: str) -> str:
    return name.rpartition("}")[2]
