from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class StockChanged:
    """Dispatched by the imports, in their transaction. Dispatch it too when you change a stock."""

    combination_id: int
    stock: Decimal | None = None
