"""A small catalog of products, prices and orders, with its imports and exports."""

from shop.catalog import exports, history, imports, tasks  # noqa: F401 (they declare things)
from shop.catalog.events import StockChanged
from shop.catalog.models import (
    Combination,
    Currency,
    Customer,
    Order,
    OrderHistory,
    Price,
    Product,
    Sale,
    SaleProduct,
)

__all__ = [
    "Combination",
    "Currency",
    "Customer",
    "Order",
    "OrderHistory",
    "Price",
    "Product",
    "Sale",
    "SaleProduct",
    "StockChanged",
]
