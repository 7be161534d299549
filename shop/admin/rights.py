"""Who is there, and what they may do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

RESOURCES = ("background-jobs", "export", "import", "mailing", "settings")
RIGHTS = ("view", "update", "delete")
ALL_GRANTS = frozenset(f"{resource}:{right}" for resource in RESOURCES for right in RIGHTS)


@dataclass(frozen=True)
class Admin:
    """`rights` is like {"import:view", "import:update"}, or {"import": ["view", "update"]}."""

    id: int | str
    name: str
    rights: Iterable[str] | Mapping[str, Iterable[str]] = ()
    is_super: bool = False

    @cached_property
    def grants(self) -> frozenset[str]:
        if isinstance(self.rights, Mapping):
            return frozenset(
                f"{resource}:{right}"
                for resource, rights in self.rights.items()
                for right in _listed(rights)
            )
        return frozenset(
            each if isinstance(each, str) else ":".join(each) for each in _listed(self.rights)
        )

    def may(self, resource: str, *any_of: str) -> bool:
        return self.is_super or any(f"{resource}:{right}" in self.grants for right in any_of)


def _listed(rights: Iterable[str] | None) -> Iterable[str]:
    return rights.split() if isinstance(rights, str) else rights or ()
