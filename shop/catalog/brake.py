"""Stopping an import that looks like an accident, such as prices in cents or an empty warehouse."""

from collections import Counter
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
    repriced = Counter(currency for _, currency in session.info.get("repriced", ()))
    emptied, count = len(session.info.get("emptied", ())), select(func.count())
    if (
        not (repriced or emptied)
        or session.execute(count.select_from(Combination)).scalar_one() < _FROM_PRODUCTS
    ):
        return None
    by_currency = count.add_columns(Price.currency).group_by(Price.currency)
    prices = Counter({currency: number for number, currency in session.execute(by_currency)})
    if repriced.total() * 2 > prices.total():
        return Text(
            "{} of the catalog's {} prices would at least halve or double.",
            repriced.total(),
            prices.total(),
        )
    # A file has one currency, and so could never reach half the prices of a shop that has two.
    for currency, number in repriced.items():
        if number * 2 > prices[currency] >= _FROM_PRODUCTS:
            return Text(
                "{} of the catalog's {} prices in {} would at least halve or double.",
                *(number, prices[currency], currency),
            )
    if emptied * 2 > (stocked := session.execute(count.where(Combination.stock > 0)).scalar_one()):
        return Text("{} of the {} products that are in stock would fall to zero.", emptied, stocked)
    return None
