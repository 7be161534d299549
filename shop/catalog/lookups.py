"""Matching an import's rows with the catalog. This only reads."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from shop.catalog.columns import names_another_currency
from shop.catalog.models import Combination, Currency, Price, Product
from shop.transfers import Row

_c = Combination.__table__.c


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
    known = combinations_by(session, column, (row.values[column] for row in rows), *more)
    matched = []
    for row in rows:
        if found := known.get(row.values[column]):
            row.values["id"] = found[1]
            matched.append((row, found))
        else:
            row.refuse(f'The {column} "{row.values[column]}" is unknown: no product has it.')
    return matched


def _set_currencies(session: Session, rows: Iterable[Row]) -> None:
    currencies = {
        code: is_default
        for code, is_default in session.execute(select(Currency.code, Currency.is_default))
    }
    default = next((code for code, is_default in currencies.items() if is_default), "")
    for row in rows:
        code = row.values["currency"] = row.values.get("currency", default).upper()
        if code not in currencies:
            row.refuse(
                f'The currency "{code[:20]}" is unknown. The shop has: {", ".join(currencies)}.'
            )
        for column in ("price", "promo_price"):
            if names_another_currency(typed := row.typed(column), code):
                row.refuse(f'The {column} "{typed}" is not in {code}. Give it a currency column.')


def look_up_stock(session: Session, rows: list[Row]) -> None:
    for row, (ref, combination_id, stock, ean) in _match(session, rows, _c.stock, _c.ean):
        row.old = {"ref": ref, "id": combination_id, "stock": stock, "ean": ean}


def look_up_prices(session: Session, rows: list[Row]) -> None:
    matched = _match(session, rows)
    _set_currencies(session, rows)
    prices = prices_of(session, (found.id for _, found in matched))
    for row, (ref, combination_id) in matched:
        if price := prices.get((combination_id, row.values["currency"])):
            row.old = {"ref": ref, "id": combination_id, **price._mapping}


def look_up_products(session: Session, rows: list[Row]) -> None:
    title = select(Product.title).where(Product.id == _c.product_id).scalar_subquery()
    refs = (row.values["ref"] for row in rows)
    known = combinations_by(session, "ref", refs, _c.stock, _c.ean, title.label("title"))
    prices = prices_of(session, (found.id for found in known.values()))
    _set_currencies(session, (row for row in rows if "price" in row.values))
    for row in rows:
        if found := known.get(row.values["ref"]):
            price = prices.get((found.id, row.values.get("currency", "")))
            row.old = {**found._mapping, "price": price and price.price}
