"""The catalog, with the euro as its default currency."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MYSQL = ("mysql", "mariadb")
AMOUNT = sa.Numeric(16, 6).with_variant(sa.BigInteger(), "sqlite")
OPTIONS: dict[str, Any] = {"sqlite_autoincrement": True} | {
    f"{name}_{option}": value
    for name in MYSQL
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    op.create_table(
        "shop_currencies",
        sa.Column("code", sa.String(3), primary_key=True),
        sa.Column("rate", AMOUNT),
        sa.Column("is_default", sa.Boolean, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_customers",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("email", sa.String(255), nullable=False),
        sa.Column("name", sa.String(255), nullable=False),
        sa.Column("locale", sa.String(16)),
        sa.Column("created_at", sa.DateTime, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_products",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("ref", sa.String(190), nullable=False, unique=True),
        sa.Column("title", sa.String(255), nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_sales",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("title", sa.String(255), nullable=False),
        sa.Column("starts_at", sa.DateTime),
        sa.Column("ends_at", sa.DateTime),
        sa.Column("active", sa.Boolean, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_combinations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "product_id",
            sa.Integer,
            sa.ForeignKey("shop_products.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("ref", sa.String(190), nullable=False, unique=True),
        sa.Column("ean", sa.String(14)),
        sa.Column("stock", AMOUNT, nullable=False),
        sa.Index("ix_shop_combinations_product_id", "product_id"),
        **OPTIONS,
    )
    op.create_table(
        "shop_orders",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("ref", sa.String(190), nullable=False, unique=True),
        sa.Column("customer_id", sa.Integer, sa.ForeignKey("shop_customers.id"), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("total", AMOUNT, nullable=False),
        sa.Column("currency", sa.String(3), sa.ForeignKey("shop_currencies.code"), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Index("ix_shop_orders_created_at", "created_at"),
        sa.Index("ix_shop_orders_currency", "currency"),
        sa.Index("ix_shop_orders_customer_id", "customer_id"),
        **OPTIONS,
    )
    op.create_table(
        "shop_sale_products",
        sa.Column(
            "sale_id",
            sa.Integer,
            sa.ForeignKey("shop_sales.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column(
            "product_id",
            sa.Integer,
            sa.ForeignKey("shop_products.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Index("ix_shop_sale_products_product_id", "product_id"),
        **OPTIONS,
    )
    op.create_table(
        "shop_order_history",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "order_id",
            sa.Integer,
            sa.ForeignKey("shop_orders.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("event", sa.String(32), nullable=False),
        sa.Column("code", sa.String(255)),
        sa.Column("actor", sa.String(255)),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Index("ix_shop_order_history_order_id", "order_id"),
        **OPTIONS,
    )
    op.create_table(
        "shop_prices",
        sa.Column(
            "combination_id",
            sa.Integer,
            sa.ForeignKey("shop_combinations.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column(
            "currency", sa.String(3), sa.ForeignKey("shop_currencies.code"), primary_key=True
        ),
        sa.Column("price", AMOUNT, nullable=False),
        sa.Column("promo_price", AMOUNT),
        sa.Column("promo", sa.Boolean, nullable=False),
        **OPTIONS,
    )
    currencies = sa.table(
        "shop_currencies",
        sa.column("code"),
        sa.column("rate", AMOUNT),
        sa.column("is_default", sa.Boolean),
    )
    one = 1_000_000 if op.get_bind().dialect.name == "sqlite" else 1
    op.bulk_insert(
        currencies,
        [
            {"code": "EUR", "rate": one, "is_default": True},
            {"code": "GBP", "rate": None, "is_default": False},
            {"code": "USD", "rate": None, "is_default": False},
        ],
    )
