"""The filter of a list of jobs, as a page's address or its form gives it."""

from typing import Any

from flask import request

from shop.admin.language import translations
from shop.failed.listing import Selection
from shop.records.filters import JobFilter
from shop.records.searching import Search

# Of each state, a search reads this many of the newest jobs. With `whole` it reads them all.
SEARCH_DEPTH = 50_000
_NAMES = ("search", "queue", "actor", "batch", "replay", "since", "cause", "whole")


def filters_given() -> dict[str, str]:
    given = {name: text for name in _NAMES if (text := request.values.get(name, "").strip())}
    since = given.get("since", "")
    if not (since.isascii() and since.isdigit() and len(since) <= 10):
        given.pop("since", None)
    return given


def job_filter(state: str | None) -> JobFilter:
    return JobFilter(state, **_shared())


def failed_selection() -> Selection:
    return Selection(cause=filters_given().get("cause"), **_shared())


def _shared() -> dict[str, Any]:
    given = filters_given()
    values: dict[str, Any] = {
        name: given.get(name) for name in ("queue", "actor", "batch", "replay")
    }
    if text := given.get("search"):
        values["search"] = Search(text, translations(), None if "whole" in given else SEARCH_DEPTH)
    return values | {"since": int(given.get("since", 0)) or None}
