"""The catalog's tables. Dates and times are UTC."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from sqlalchemy import ForeignKey, MetaData, String, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from shop.transfers import Amount

REF_LENGTH = 190
TITLE_LENGTH = 255

Key = Annotated[int, mapped_column(primary_key=True)]
Ref = Annotated[str, mapped_column(String(REF_LENGTH), unique=True)]
CurrencyCode = Annotated[str, mapped_column(ForeignKey("shop_currencies.code"))]


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _part_of(table: str, **options: Any) -> Any:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


class Base(DeclarativeBase):
    metadata = MetaData()
    type_annotation_map = {str: String(TITLE_LENGTH), Decimal: Amount}  # noqa: RUF012


class Currency(Base):
    __tablename__ = "shop_currencies"

    code: Mapped[str] = mapped_column(String(3), primary_key=True)
    # How much of it one unit of the default currency buys.
    rate: Mapped[Decimal | None]
    is_default: Mapped[bool] = mapped_column(default=False)


class Product(Base):
    __tablename__ = "shop_products"

    id: Mapped[Key]
    ref: Mapped[Ref]
    title: Mapped[str]
    combinations: Mapped[list["Combination"]] = relationship(
        back_populates="product", cascade="all, delete-orphan"
    )


class Combination(Base):
    """What is stocked and sold: a product in one size or colour. Files name it by ref or id."""

    __tablename__ = "shop_combinations"

    id: Mapped[Key]
    product_id: Mapped[int] = _part_of("shop_products", index=True)
    ref: Mapped[Ref]
    ean: Mapped[str | None] = mapped_column(String(14))
    stock: Mapped[Decimal] = mapped_column(default=Decimal(0))
    product: Mapped[Product] = relationship(back_populates="combinations")
    prices: Mapped[list["Price"]] = relationship(cascade="all, delete-orphan")


class Price(Base):
    __tablename__ = "shop_prices"

    combination_id: Mapped[int] = _part_of("shop_combinations", primary_key=True)
    currency: Mapped[CurrencyCode] = mapped_column(primary_key=True)
    price: Mapped[Decimal]
    promo_price: Mapped[Decimal | None]
    # Whether the promo price applies now.
    promo: Mapped[bool] = mapped_column(default=False)


class Sale(Base):
    """Between its dates, the promo prices of its products apply."""

    __tablename__ = "shop_sales"

    id: Mapped[Key]
    title: Mapped[str]
    starts_at: Mapped[datetime | None]
    ends_at: Mapped[datetime | None]
    active: Mapped[bool] = mapped_column(default=False)
    products: Mapped[list[Product]] = relationship(secondary="shop_sale_products")


class SaleProduct(Base):
    __tablename__ = "shop_sale_products"

    sale_id: Mapped[int] = _part_of("shop_sales", primary_key=True)
    product_id: Mapped[int] = _part_of("shop_products", primary_key=True, index=True)


class Customer(Base):
    __tablename__ = "shop_customers"

    id: Mapped[Key]
    email: Mapped[str]
    name: Mapped[str]
    locale: Mapped[str | None] = mapped_column(String(16))
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class Order(Base):
    __tablename__ = "shop_orders"

    id: Mapped[Key]
    ref: Mapped[Ref]
    customer_id: Mapped[int] = mapped_column(ForeignKey("shop_customers.id"), index=True)
    status: Mapped[str] = mapped_column(String(32), default="new")
    total: Mapped[Decimal]
    currency: Mapped[CurrencyCode] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now, index=True)
    customer: Mapped[Customer] = relationship()
    history: Mapped[list["OrderHistory"]] = relationship(
        cascade="all, delete-orphan", order_by="OrderHistory.id"
    )


class OrderHistory(Base):
    __tablename__ = "shop_order_history"

    id: Mapped[Key]
    order_id: Mapped[int] = _part_of("shop_orders", index=True)
    event: Mapped[str] = mapped_column(String(32))
    code: Mapped[str | None]
    actor: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


def default_currency(session: Session) -> str | None:
    return session.scalar(select(Currency.code).filter_by(is_default=True))
