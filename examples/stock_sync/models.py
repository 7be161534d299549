from datetime import datetime
from decimal import Decimal

from sqlalchemy import func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from shop.transfers import Amount


class Base(DeclarativeBase):
    pass


class PushedStock(Base):
    """What the warehouse was last told."""

    __tablename__ = "stock_sync_state"

    combination_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    quantity: Mapped[Decimal] = mapped_column(Amount)


class PushLog(Base):
    __tablename__ = "stock_sync_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    combination_id: Mapped[int]
    quantity: Mapped[Decimal] = mapped_column(Amount)
    pushed_at: Mapped[datetime] = mapped_column(default=func.now())
