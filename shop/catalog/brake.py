"""Stopping an import that looks like an accident, such as prices in cents or an empty warehouse."""

from collections.abc import Iterable

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from shop.catalog.models import Combination, Price
from shop.texts import Text
from shop.transfers import Row

_FROM_PRODUCTS = 20


def note_leaps(session: Session, rows: Iterable[Row]) -> None:
    repriced = session.info.setdefault("repriced", set())
    emptied = session.info.setdefault("emptied", set())
    for row in rows:
        if (old := row.old) and not row.refusal:
            price, stock = row.values.get("price"), row.values.get("stock")
            if (
                price is not None
                and (was := old["price"])
                and not (was < price + price and price < was + was)
            ):
                repriced.add((old["id"], row.values["currency"]))
            if stock is not None and stock <= 0 < old["stock"]:
                emptied.add(old["id"])


def looks_like_an_accident(session: Session) -> str | None:
    repriced, emptied = (len(session.info.get(name, ())) for name in ("repriced", "emptied"))
    count = select(func.count())
    if (
        not (repriced or emptied)
        or session.execute(count.select_from(Combination)).scalar_one() < _FROM_PRODUCTS
    ):
        return None
    if repriced * 2 > (prices := session.execute(count.select_from(Price)).scalar_one()):
        return Text(
            "{} of the catalog's {} prices would at least halve or double.", repriced, prices
        )
    if emptied * 2 > (stocked := session.execute(count.where(Combination.stock > 0)).scalar_one()):
        return Text("{} of the {} products that are in stock would fall to zero.", emptied, stocked)
    return None
