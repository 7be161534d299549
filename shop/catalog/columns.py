"""The columns of the catalog's imports: what each may hold, and what other systems call it."""

import re
from contextlib import suppress
from typing import Any

from marshmallow import Schema, ValidationError, fields, validate

from shop.catalog.models import REF_LENGTH, TITLE_LENGTH, default_currency
from shop.texts import Text

SPELLINGS = {
    "ref": [
        *("sku", "reference", "variant sku", "product code", "item number", "article number"),
        *("ugs", "vendor code", "artikelnummer", "артикул"),
    ],
    "id": ["combination id", "variant id"],
    "title": ["name", "product name", "product title", "titre", "nom", "désignation"],
    "ean": [
        *("ean13", "ean code", "gtin", "upc", "barcode", "variant barcode", "code-barres"),
        *("barcodes", "variant barcodes", "GTIN, UPC, EAN, or ISBN"),
    ],
    "stock": [
        *("qty", "quantity", "quantité", "qté", "stock quantity", "stock qty", "inventory"),
        *(
            "inventory quantity",
            "variant inventory qty",
            "current stock",
            "available (not editable)",
        ),
    ],
    "price": ["regular price", "variant price", "unit price", "prix", "tarif régulier"],
    "promo_price": ["sale price", "special price", "prix promo", "tarif promo"],
    "promo": ["on sale", "en promo"],
    "currency": [
        *("currency code", "currency id", "currency iso", "default currency"),
        *("devise", "cur", "ccy", "währung", "valuta"),
    ],
    "unit": ["uom", "unit of measure", "unit code", "unité"],
}
OTHER_KINDS = {
    "orders": [
        *("total", "email", "order id", "order number", "order date", "order status"),
        *("financial status", "lineitem sku", "billing email", "customer email", "customer"),
    ]
}
_PIECES = """
    1 pc pcs pce piece pieces pièce pièces ea each unit units unité unités item items stk stück
    c62 h87
"""


def spellings_for(schema: type[Schema]) -> dict[str, list[str]]:
    return {name: SPELLINGS[name] for name in schema().fields}


def check_unit(unit: str) -> None:
    if unit.lower().rstrip(".") not in _PIECES.split():
        raise ValidationError(
            Text(
                "the shop's stock has no unit. Convert the quantity or, if the shop counts in that "
                "unit too, leave the column out with --column unit=-."
            )
        )


def check_gtin(code: str) -> None:
    if not re.fullmatch(r"[0-9]{8}|[0-9]{12,14}", code):
        raise ValidationError(
            Text(
                "a GTIN has 8, 12, 13 or 14 digits. A spreadsheet may have dropped its "
                "leading zeros."
            )
        )
    digits = code.zfill(14)
    if (3 * sum(map(int, digits[::2])) + sum(map(int, digits[1::2]))) % 10:
        raise ValidationError(Text("its check digit is wrong."))


def _text(longest: int, *, required: bool = False, **marks: bool) -> fields.String:
    def limit(text: str) -> None:
        if len(text) > longest:
            raise ValidationError(Text("it is longer than {} characters.", longest))

    return fields.String(required=required, validate=limit, metadata=marks)


class _Barcode(fields.String):
    def _deserialize(self, value: Any, *more: Any, **options: Any) -> str:
        """The first valid one, without a type before it, hyphens, spaces or a `.0`."""
        typed: str = super()._deserialize(value, *more, **options)
        for part in () if typed.isdigit() else re.split(r"[;,|/\n]|(?<=\d{8}) (?=\d{8})", typed):
            code = re.sub(r"^\s*[A-Za-z][\w-]*\s*[: ]|\.0+\s*$|[-\s]", "", part)
            with suppress(ValidationError):
                check_gtin(code)
                return code
        return typed


def _ean() -> fields.String:
    return _Barcode(validate=check_gtin, metadata={"code": True})


def _stock(*, required: bool = False) -> fields.Decimal:
    return fields.Decimal(required=required, metadata={"money": False})


def _unit() -> fields.String:
    return fields.String(validate=check_unit, metadata={"qualifies": ["stock"], "rare": True})


def _price(*, required: bool = False) -> fields.Decimal:
    floor = validate.Range(min=0, error="a price cannot be negative.")
    return fields.Decimal(required=required, validate=floor, metadata={"money": True})


class ProductRow(Schema):
    ref = _text(REF_LENGTH, required=True, code=True)
    title = _text(TITLE_LENGTH, required=True, inherited=True)
    ean = _ean()
    stock = _stock()
    price = _price()
    currency = fields.String(
        metadata={"qualifies": ["price"], "rare": True, "default": default_currency}
    )
    unit = _unit()


class _CombinationRow(Schema):
    ref = _text(REF_LENGTH, code=True)
    id = fields.Integer(
        validate=validate.Range(0, 2**31 - 1, error="no combination has it."),
        metadata={"own_id": True},
    )


class StockRow(_CombinationRow):
    stock = _stock(required=True)
    ean = _ean()
    unit = _unit()


class PriceRow(_CombinationRow):
    price = _price(required=True)
    promo_price = _price()
    promo = fields.Boolean()
    currency = fields.String(
        metadata={"qualifies": ["price", "promo_price"], "default": default_currency}
    )
