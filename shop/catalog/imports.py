"""Writing checked rows to the catalog. An empty cell is absent from a row, and changes nothing."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

import shop
from shop.catalog import lookups
from shop.catalog.brake import looks_like_an_accident
from shop.catalog.columns import OTHER_KINDS, PriceRow, ProductRow, StockRow, spellings_for
from shop.catalog.events import StockChanged
from shop.catalog.models import Combination, Price, Product
from shop.transfers import Row, importer, update_rows


@importer(
    "products",
    schema=ProductRow,
    spellings=spellings_for(ProductRow),
    key=["ref"],
    look_up=lookups.look_up_products,
    other_kinds=OTHER_KINDS,
    brake=looks_like_an_accident,
    description="Creates or updates products, by their <b>ref</b>.",
)
def apply_products(session: Session, rows: list[Row]) -> None:
    # Looked up again, since a product may have come or gone after the rows were checked.
    refs = [row.values["ref"] for row in rows]
    known = lookups.combinations_by(session, "ref", refs, Combination.product_id)
    if new := [row for row in rows if row.values["ref"] not in known]:
        _create(session, new)
        known = lookups.combinations_by(session, "ref", refs, Combination.product_id)
    for row in rows:
        row.values["id"] = known[row.values["ref"]].id
    # Only those that change, or a product's other rows would bring its old title back.
    titles = {
        known[row.values["ref"]].product_id: row.values["title"]
        for row in rows
        if not row.values.get("keeps_its_title")
    }
    update_rows(session, Product, [{"id": key, "title": title} for key, title in titles.items()])
    apply_stock(session, [row for row in rows if row.values.keys() & {"stock", "ean"}])
    apply_prices(session, [row for row in rows if "price" in row.values])


def _create(session: Session, rows: Sequence[Row]) -> None:
    refs = [row.values["ref"] for row in rows]
    query = select(Product.ref, Product.id).where(Product.ref.in_(refs))
    existing = set(session.scalars(query))
    products = [_only(row, "ref", "title") for row in rows if row.values["ref"] not in existing]
    _insert(session, Product, products)
    ids = {ref: product_id for ref, product_id in session.execute(query)}
    _insert(session, Combination, [{"ref": ref, "product_id": ids[ref]} for ref in refs])


@importer(
    "stock",
    schema=StockRow,
    spellings=spellings_for(StockRow),
    one_of=["ref", "id"],
    key=["id"],
    look_up=lookups.look_up_stock,
    other_kinds=OTHER_KINDS,
    brake=looks_like_an_accident,
    description="Sets the stock of existing products, by their <b>ref</b> or their <b>id</b>.",
)
def apply_stock(session: Session, rows: list[Row]) -> None:
    before = _stored(session, rows) if shop.has_listeners(StockChanged) else None
    found = update_rows(session, Combination, (_only(row, "id", "stock", "ean") for row in rows))
    if found < len(rows):
        _stored(session, rows)
    for row in rows if before else ():
        old, stock = before and before.get(row.values["id"]), row.values.get("stock")
        if old and stock is not None and stock != old.stock:
            shop.dispatch(StockChanged(old.id, stock))


@importer(
    "prices",
    schema=PriceRow,
    spellings=spellings_for(PriceRow),
    one_of=["ref", "id"],
    key=["id", "currency"],
    look_up=lookups.look_up_prices,
    other_kinds=OTHER_KINDS,
    brake=looks_like_an_accident,
    description="Sets the prices of existing products. An empty currency means the default one.",
)
def apply_prices(session: Session, rows: list[Row]) -> None:
    stored = _stored(session, rows)
    existing = lookups.prices_of(session, stored)
    changed, added = [], []
    for row in rows:
        if not row.refusal:
            price = _only(row, "currency", "price", "promo_price", "promo")
            price["combination_id"] = row.values["id"]
            if (row.values["id"], price["currency"]) in existing:
                changed.append(price)
            else:
                added.append({"promo_price": None, "promo": False} | price)
    update_rows(session, Price, changed)
    _insert(session, Price, added)


def _stored(session: Session, rows: Iterable[Row]) -> dict[int, Any]:
    """The rows' combinations as they are now. A row whose combination has gone is refused."""
    stored = lookups.combinations_by(
        session, "id", (row.values["id"] for row in rows), Combination.stock
    )
    for row in rows:
        if row.values["id"] not in stored:
            row.refuse("The product was deleted while the file was being checked.")
    return stored


def _only(row: Row, *names: str) -> dict[str, Any]:
    values = row.values
    return {name: values[name] for name in names if name in values}


def _insert(session: Session, model: Any, rows: list[dict[str, Any]]) -> None:
    if rows:
        session.connection().execute(insert(model.__table__), rows)
