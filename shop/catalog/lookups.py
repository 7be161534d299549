"""Matching an import's rows with the catalog. This only reads."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from shop.catalog.brake import note_leaps
from shop.catalog.models import Combination, Currency, Price, Product
from shop.texts import Text
from shop.transfers import Row

_c = Combination.__table__.c
_title = select(Product.title).where(Product.id == _c.product_id).scalar_subquery().label("title")
# A comma between digits is a decimal one, as in ROPE-3,5, unless they are long.
_LIST_OF_CODES = re.compile(r"[;|\n]\s*\w|(?<!\d),\s*\w|,\s*[^\W\d]|,\s+\d|\d{3},\d{3}")
_SIGNS = {"€": "EUR", "£": "GBP"}


def combinations_by(
    session: Session, column: str, keys: Iterable[Any], *more: Any
) -> dict[Any, Any]:
    """Each one's ref, id, and further columns."""
    query = select(_c.ref, _c.id, *more).where(_c[column].in_(set(keys)))
    place = ("ref", "id").index(column)
    return {found[place]: found for found in session.connection().execute(query).all()}


def prices_of(session: Session, ids: Iterable[int]) -> dict[tuple[int, str], Any]:
    query = select(Price.__table__).where(Price.combination_id.in_(set(ids)))
    return {(found[0], found[1]): found for found in session.connection().execute(query).all()}


def _match(session: Session, rows: Sequence[Row], *more: Any) -> list[tuple[Row, Any]]:
    column = "ref" if "ref" in rows[0].values else "id"
    is_preview = session.info.get("dry_run")
    titles = [_title] if is_preview else []
    known = combinations_by(session, column, (row.values[column] for row in rows), *more, *titles)
    matched = []
    for row in rows:
        if found := known.get(row.values[column]):
            row.values["id"] = found[1]
            if is_preview:
                row.values |= {"ref": found.ref, "title": found.title}
            matched.append((row, found))
        else:
            row.refuse(
                Text('The {} "{}" is unknown: no product has it.', column, row.values[column])
            )
    return matched


def _set_currencies(session: Session, rows: Iterable[Row]) -> None:
    currencies = {
        code: is_default
        for code, is_default in session.execute(select(Currency.code, Currency.is_default))
    }
    default = next((code for code, is_default in currencies.items() if is_default), "")
    for row in rows:
        stated = {
            column: codes
            for column in ("price", "promo_price")
            if (codes := row.currencies(column)) is not None
        }
        named = min(stated["price"]) if len(stated.get("price", ())) == 1 else default
        code = row.values.get("currency", named).upper()
        code = row.values["currency"] = _SIGNS.get(code, code)
        if code not in currencies:
            row.refuse(
                Text(
                    'The currency "{}" is unknown. The shop has: {}.',
                    code[:20],
                    ", ".join(currencies),
                )
            )
        for column, codes in stated.items():
            if code not in codes:
                row.refuse(
                    Text(
                        'The {} "{}" is not in {}, by its sign or its header. Give the currency\'s '
                        "code, in a column named currency.",
                        column,
                        row.typed(column),
                        code,
                    )
                )


def look_up_stock(session: Session, rows: list[Row]) -> None:
    for row, (ref, combination_id, stock, ean, *_) in _match(session, rows, _c.stock, _c.ean):
        row.values.pop("unit", None)
        row.old = {"ref": ref, "id": combination_id, "stock": stock, "ean": ean}
    note_leaps(session, rows)


def look_up_prices(session: Session, rows: list[Row]) -> None:
    matched = _match(session, rows)
    _set_currencies(session, rows)
    prices = prices_of(session, (found.id for _, found in matched))
    for row, (ref, combination_id, *_) in matched:
        if price := prices.get((combination_id, row.values["currency"])):
            row.old = {"ref": ref, "id": combination_id, **price._mapping}
        # Other systems write a zero for "none".
        if row.values.get("promo_price") == 0:
            row.values |= {"promo_price": None, "promo": False}
    note_leaps(session, rows)


def look_up_products(session: Session, rows: list[Row]) -> None:
    refs = (row.values["ref"] for row in rows)
    known = combinations_by(session, "ref", refs, _c.stock, _c.ean, _c.product_id, _title)
    prices = prices_of(session, (found.id for found in known.values()))
    _set_currencies(session, (row for row in rows if "price" in row.values))
    retitled: dict[int, Row] = {}
    for row in rows:
        row.values.pop("unit", None)
        if "price" not in row.values:
            row.values.pop("currency", None)
        if found := known.get(row.values["ref"]):
            currency, title = row.values.get("currency", ""), row.values["title"]
            price = prices.get((found.id, currency))
            row.old = {**found._mapping, "price": price and price.price, "currency": currency}
            if title == found.title:
                row.values["keeps_its_title"] = True
            elif (first := retitled.setdefault(found.product_id, row)).values["title"] != title:
                row.refuse(Text("Row {} gives the same product another title.", first.number))
        elif _LIST_OF_CODES.search(row.values["ref"]):
            row.refuse(
                Text('The ref "{}" is a list. Give each code a row of its own.', row.values["ref"])
            )
    note_leaps(session, rows)
