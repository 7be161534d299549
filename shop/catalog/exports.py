from typing import Any, TypeAlias

from sqlalchemy import Select, select

from shop.catalog.models import Combination, Currency, Customer, Order, Price, Product
from shop.transfers import exporter

Query: TypeAlias = "Select[*tuple[Any, ...]]"


@exporter(
    "products",
    columns=["ref", "title", "ean", "stock", "price"],
    description="Every combination, with its stock and its price in the default currency.",
)
def products() -> Query:
    default = select(Currency.code).filter_by(is_default=True).limit(1).scalar_subquery()
    return (
        select(Combination.ref, Product.title, Combination.ean, Combination.stock, Price.price)
        .join_from(Combination, Product)
        .outerjoin(Price, (Price.combination_id == Combination.id) & (Price.currency == default))
        .order_by(Combination.id)
    )


@exporter(
    "stock", columns=["ref", "id", "stock", "ean"], description="The stock of each combination."
)
def stock() -> Query:
    columns = (Combination.ref, Combination.id, Combination.stock, Combination.ean)
    return select(*columns).order_by(Combination.id)


@exporter(
    "prices",
    columns=["ref", "id", "price", "promo_price", "promo", "currency"],
    description="Prices and promo prices, with a row for each currency.",
)
def prices() -> Query:
    return (
        select(
            Combination.ref,
            Combination.id,
            Price.price,
            Price.promo_price,
            Price.promo,
            Price.currency,
        )
        .join_from(Price, Combination)
        .order_by(Price.combination_id, Price.currency)
    )


@exporter(
    "customers",
    columns=["id", "email", "name", "locale", "created_at"],
    dated_by=Customer.created_at,
    description="Customers, by the date that they came. This file holds personal data.",
)
def customers() -> Query:
    columns = (Customer.id, Customer.email, Customer.name, Customer.locale, Customer.created_at)
    return select(*columns).order_by(Customer.id)


@exporter(
    "orders",
    columns=["ref", "created_at", "status", "total", "currency", "email", "name"],
    dated_by=Order.created_at,
    description="Orders, by their date. This file holds personal data.",
)
def orders() -> Query:
    return (
        select(Order.ref, Order.created_at, Order.status, Order.total, Order.currency)
        .add_columns(Customer.email, Customer.name)
        .join_from(Order, Customer)
        .order_by(Order.created_at, Order.id)
    )
