"""Which of a file's headers is which column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shop.actors.transfers.files.cells import without_accents
from shop.errors import Refused, unknown_name


class UnmatchedColumns(Refused):
    """The user can settle it by saying which header is which column."""

    def __init__(self, text: str, headers: Sequence[str]) -> None:
        super().__init__(text)
        self.headers = [header for header in headers if header]


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", without_accents(header[:200]).casefold())


@dataclass(frozen=True)
class Columns:
    # Each column's other spellings.
    spellings: Mapping[str, Sequence[str]]
    # Groups of which a file must have one column. If it has several, the first decides.
    required: Sequence[Sequence[str]]

    def candidates(self, headers: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
        """The places that each column may be in: the user's choice, its name, or a spelling."""
        keys = [_key(header) for header in headers]
        found = {}
        for name, header in chosen.items():
            if name not in self.spellings:
                raise Refused(unknown_name("column", name, self.spellings))
            exact = [index for index, each in enumerate(headers) if each == header.strip()]
            found[name] = exact or [index for index, key in enumerate(keys) if key == _key(header)]
        taken = {index for places in found.values() for index in places}
        for name in self.spellings.keys() - chosen.keys():
            for wanted in ({_key(name)}, set(map(_key, self.spellings[name]))):
                places = [i for i, key in enumerate(keys) if key in wanted and i not in taken]
                found[name] = found.get(name) or places
        for group in self.required:
            present = sorted(filter(found.get, group), key=lambda name: name not in chosen)
            for name in present[1:]:
                del found[name]
        return {name: found[name] for name in self.spellings if found.get(name)}

    def missing(
        self, found: Mapping[str, object], chosen: Mapping[str, str]
    ) -> list[Sequence[str]]:
        groups = [group for group in self.required if not any(name in found for name in group)]
        grouped = {name for group in self.required for name in group}
        return groups + [[name] for name in chosen if name not in found and name not in grouped]

    def positions(self, headers: Sequence[str], chosen: Mapping[str, str]) -> dict[str, int]:
        found = self.candidates(headers, chosen)
        if missing := self.missing(found, chosen):
            names = ", nor ".join(" or ".join(f'"{name}"' for name in group) for group in missing)
            listing = ", ".join(f'"{header[:60]}"' for header in headers[:60] if header)
            raise UnmatchedColumns(
                f"The file has no column {names}. Its headers are: {listing}. Rename one, or say "
                f'which it is with --column {missing[0][0]}="HEADER".',
                headers,
            )
        for name, places in found.items():
            if len(places) > 1:
                both = " and ".join(f'"{headers[index]}"' for index in places[:5])
                raise UnmatchedColumns(
                    f'The headers {both} could each be the column "{name}". Remove one, or '
                    f'choose with --column {name}="{headers[places[0]]}".',
                    headers,
                )
        return {name: places[0] for name, places in found.items()}
