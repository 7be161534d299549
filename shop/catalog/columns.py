"""The columns of the catalog's imports: what each may hold, and what other systems call it."""

import re

from marshmallow import Schema, ValidationError, fields, validate

from shop.catalog.models import REF_LENGTH, TITLE_LENGTH

SPELLINGS = {
    "ref": ["sku", "reference", "variant sku", "product code", "item number", "article number"],
    "id": ["combination id", "variant id"],
    "title": ["name", "product name", "product title", "titre", "nom", "désignation"],
    "ean": ["ean13", "ean code", "gtin", "upc", "barcode", "variant barcode", "code-barres"],
    "stock": [
        *("qty", "quantity", "quantité", "qté", "stock quantity", "stock qty", "inventory"),
        *("inventory quantity", "variant inventory qty"),
    ],
    "price": ["regular price", "variant price", "unit price", "prix"],
    "promo_price": ["sale price", "special price", "prix promo"],
    "promo": ["on sale", "en promo"],
    "currency": ["currency code", "devise"],
}
# The currencies that each sign may stand for.
_SIGNS = {
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "¥": "JPY CNY",
    "$": "USD CAD AUD NZD MXN SGD HKD BRL",
}


def spellings_for(schema: type[Schema]) -> dict[str, list[str]]:
    return {name: SPELLINGS[name] for name in schema().fields}


def names_another_currency(typed: str, currency: str) -> bool:
    found = re.search(r"[€£₹¥$]|[A-Z]{3}", typed)
    return found is not None and currency not in _SIGNS.get(found[0], found[0])


def check_gtin(code: str) -> None:
    if not re.fullmatch(r"[0-9]{8}|[0-9]{12,14}", code):
        raise ValidationError(
            "a GTIN has 8, 12, 13 or 14 digits. A spreadsheet may have dropped its leading zeros."
        )
    digits = code.zfill(14)
    if (3 * sum(map(int, digits[::2])) + sum(map(int, digits[1::2]))) % 10:
        raise ValidationError("its check digit is wrong.")


def _text(longest: int, *, required: bool = False) -> fields.String:
    limit = validate.Length(max=longest, error="it is longer than {max} characters.")
    return fields.String(required=required, validate=limit)


def _price(*, required: bool = False) -> fields.Decimal:
    floor = validate.Range(min=0, error="a price cannot be negative.")
    return fields.Decimal(required=required, validate=floor)


class ProductRow(Schema):
    ref = _text(REF_LENGTH, required=True)
    title = _text(TITLE_LENGTH, required=True)
    ean = fields.String(validate=check_gtin)
    stock = fields.Decimal()
    price = _price()


class _CombinationRow(Schema):
    ref = _text(REF_LENGTH)
    id = fields.Integer(validate=validate.Range(0, 2**31 - 1, error="no combination has it."))


class StockRow(_CombinationRow):
    stock = fields.Decimal(required=True)
    ean = fields.String(validate=check_gtin)


class PriceRow(_CombinationRow):
    price = _price(required=True)
    promo_price = _price()
    promo = fields.Boolean()
    currency = fields.String()
