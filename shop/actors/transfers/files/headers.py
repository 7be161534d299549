"""Which of a file's headers is which column."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shop.actors.transfers.files.cells import without_accents
from shop.actors.transfers.files.currencies import without_currency
from shop.errors import Refused, unknown_name
from shop.texts import Text

# In place of a header: the file's own is not to be used.
LEFT_OUT = "-"
_OUTER = "../"
# Records that are one product's sizes or colours, and children that describe a whole document.
_VARIANTS = re.compile(r"(?i)/(variant|variation|combination|declinaison|sku)s?(/row)?$")
_ENVELOPES = ("", "meta", "metadata", "header", "info", "settings", "shop")


def header_key(header: str) -> str:
    """The same for any case, accents and punctuation. A percentage is another thing."""
    return re.sub(r"[^\w%]|_", "", without_accents(header[:200]).casefold())


def listing(headers: Iterable[str], most: int = 60) -> str:
    names = [f'"{header[:60]}"' for header in headers if header]
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")


class Places(NamedTuple):
    # In the order in which they are tried for a value.
    sources: list[int]
    # Those of them that claim the column equally, and so must agree.
    rivals: list[int]


@dataclass(frozen=True)
class Columns:
    # Each column's other spellings.
    spellings: Mapping[str, Sequence[str]]
    # Groups of which a file must have one column. If it has several, the first decides.
    required: Sequence[Sequence[str]]
    numbers: Collection[str] = ()
    # Their headers may name a currency.
    money: Collection[str] = ()
    # A column such as `currency`, with those whose values it speaks of.
    qualifiers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # A variant takes these from its product.
    inherited: Collection[str] = ()
    # Numbers that mean something only in our own export, and the headers which that has.
    own_ids: Collection[str] = ()
    own_headers: Collection[str] = ()
    # The currency of a price that states none. None if the import does not say.
    home_currency: str | None = None
    # Each of a file's columns may be used, as by a mailing's template.
    stores_all: bool = False
    # Other kinds of files, each with headers of which two give it away.
    other_kinds: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def currency_columns(self) -> set[str]:
        return {name for name, of in self.qualifiers.items() if set(of) & set(self.money)}

    def keys_of(self, name: str) -> set[str]:
        return set(map(header_key, (name, *self.spellings[name])))

    def match(
        self, headers: Sequence[str], chosen: Mapping[str, str], within: str = ""
    ) -> dict[str, Places]:
        """`within` is the path of a document's records."""
        for name in chosen.keys() - self.spellings.keys():
            raise Refused(unknown_name("column", name, self.spellings))
        found = {name: _named(headers, header, within) for name, header in chosen.items()}
        taken = {index for places in found.values() for index in places}
        for index in taken if len(taken) < sum(map(len, found.values())) else ():
            if len(fed := [name for name in found if index in found[name]]) > 1 and not any(
                name in self.inherited for name in fed
            ):
                raise Refused(
                    Text(
                        'The header "{}" cannot be both {} and {}. Choose it for one.',
                        headers[index],
                        *fed[:2],
                    )
                ).about(f"column-{fed[1]}")
        free = {index: header for index, header in enumerate(headers) if index not in taken}
        own = {index: header for index, header in free.items() if not (within and "/" in header)}
        keys = {index: header_key(header) for index, header in own.items()}
        for name in self.spellings.keys() - chosen.keys():
            wanted = self.keys_of(name)
            found[name] = [index for index, key in keys.items() if key in wanted]
            if name in self.money and not found[name]:
                found[name] = [
                    index
                    for index, header in own.items()
                    if any(each in keys[index] for each in wanted)
                    and header_key(without_currency(header)) in wanted
                ]
            found[name].sort(key=lambda index: keys[index] != header_key(name))
        for group in self.required:
            present = sorted(filter(found.get, group), key=lambda name: name not in chosen)
            for name in present[1:]:
                found[name] = []
        places = {name: Places(found[name], found[name]) for name in self.spellings}
        for name in places.keys() - chosen.keys():
            if name in self.qualifiers:
                spoken_of = [headers[i] for each in self.qualifiers[name] for i in found[each][:1]]
                rivals = list(dict.fromkeys(found[name] + self._companions(name, spoken_of, free)))
                outer = self._outer(name, free) if within and spoken_of else []
                places[name] = Places(rivals + outer, rivals) if spoken_of else Places([], [])
            elif name in self.inherited and _VARIANTS.search(within):
                places[name] = Places(self._outer(name, free)[:1] + found[name], found[name])
        return {name: each for name, each in places.items() if each.sources}

    def _companions(self, name: str, spoken_of: list[str], free: Mapping[int, str]) -> list[int]:
        """Such as `Price currency`, `<price currency="USD">` or `<currency code="USD"/>`."""
        stems = {header_key(part) for each in spoken_of for part in (each, each.rpartition("/")[0])}
        wanted = {stem + key for stem in stems | {""} for key in self.keys_of(name)}
        return [
            index
            for index, header in free.items()
            if header_key(header) in wanted and not header.startswith(_OUTER)
        ]

    def _outer(self, name: str, free: Mapping[int, str]) -> list[int]:
        """In the records around this one, the nearest first."""
        wanted = {envelope + key for envelope in _ENVELOPES for key in self.keys_of(name)}
        return [
            index
            for index, header in free.items()
            if header.startswith(_OUTER) and header_key(header) in wanted
        ]

    def missing(self, found: Collection[str], chosen: Mapping[str, str]) -> list[Sequence[str]]:
        groups = [group for group in self.required if not any(name in found for name in group)]
        lost = [name for name, header in chosen.items() if name not in found and header != LEFT_OUT]
        return groups + [[name] for name in lost if not any(name in group for group in groups)]


def _named(headers: Sequence[str], typed: str, within: str) -> list[int]:
    """The header as it was typed, else in any case, else as the end of its path."""
    if (typed := typed.strip()) == LEFT_OUT:
        return []
    # The second, for a header that was shown with the currency of the title above it.
    for text in (typed, typed.rpartition(" (")[0]):
        if text and (exact := [index for index, header in enumerate(headers) if header == text]):
            return exact
    key, steps = header_key(typed), _steps(typed)
    own = [(i, each) for i, each in enumerate(headers) if not (within and each.startswith(_OUTER))]
    if (alike := [index for index, each in own if header_key(each) == key]) or not within:
        return alike
    return [
        index
        for index, header in enumerate(headers)
        if _whole_path(header, within)[-len(steps) :] == steps
    ]


def _steps(path: str) -> list[str]:
    return [step for step in map(header_key, re.split(r"[/.]", path)) if step not in ("", "row")]


def _whole_path(header: str, within: str) -> list[str]:
    around = _steps(within)
    return around[: max(0, len(around) - header.count(_OUTER))] + _steps(header)
