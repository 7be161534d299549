"""The habits of other shop systems' own exports. Each is known by its headers, or by its cells."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from shop.actors.transfers.files.headers import header_key
from shop.actors.transfers.files.sheets import Rows, cell_at

Cells = list[Any]
# Changes the cells in place. False for a row that says nothing of a product.
Mend = Callable[[Cells], bool]

_BARCODES = ("barcode", "barcodes", "variantbarcode", "variantbarcodes", "gtinupceanorisbn")
_CODES = ("sku", "variantsku", *_BARCODES)
_OF_A_VARIANT = (*_CODES, "price", "variantprice", "option1value", "variantinventoryqty")
_TITLES = ("title", "name", "productname", "producttitle")
_HANDLES = ("handle", "urlhandle", "handleid", "productid", "productidnoneditable")
_AVAILABLE = "availablenoteditable"
# In place of a header: the column whose cells say what each row is.
_KIND = "(kind)"
_VARIANT_KINDS, _IMAGE_KINDS = {"variant", "variation", "sku"}, {"image", "media", "video", "rule"}


class _Places:
    def __init__(self, headers: Sequence[str]) -> None:
        self.by_key = {header_key(header): index for index, header in enumerate(headers)}

    def filled(self, cells: Cells, *keys: str) -> Iterator[tuple[int, Any]]:
        indexes = (self.by_key.get(key, len(cells)) for key in keys)
        return (
            (index, cells[index]) for index in indexes if index < len(cells) and cells[index] != ""
        )

    def get(self, cells: Cells, *keys: str) -> Any:
        return next((value for _, value in self.filled(cells, *keys)), "")

    def put(self, cells: Cells, key: str, value: Any) -> None:
        if (index := self.by_key.get(key, len(cells))) < len(cells):
            cells[index] = value

    def unguard_codes(self, cells: Cells) -> None:
        for index, code in self.filled(cells, *_CODES):
            cells[index] = code.removeprefix("'") if type(code) is str else code


def _under_their_product(places: _Places) -> Mend:
    """A product's first row has its title. The rows below are variants, or only images."""
    title_key = next(filter(places.by_key.__contains__, _TITLES), "")
    product: dict[str, Any] = {}

    def mend(cells: Cells) -> bool:
        places.unguard_codes(cells)
        handle, kind = places.get(cells, *_HANDLES), str(places.get(cells, _KIND)).lower()
        if title := places.get(cells, title_key):
            if kind not in _VARIANT_KINDS:
                product.update(title=title, handle=handle)
            # Some systems give a product that has variants no code of its own.
            return kind != "product" or places.get(cells, *_CODES) != ""
        is_marked = kind in _VARIANT_KINDS or places.get(cells, "variantid", "variantidnoneditable")
        if product and (handle == product["handle"] if handle else is_marked):
            places.put(cells, title_key, product["title"])
        return kind not in _IMAGE_KINDS and (not handle or places.get(cells, *_OF_A_VARIANT) != "")

    return mend


def _shopify_inventory(places: _Places) -> Mend:
    """What can be sold is `Available`. A new count of what is on hand changes it by as much."""

    def mend(cells: Cells) -> bool:
        places.unguard_codes(cells)
        available = places.get(cells, _AVAILABLE)
        if (new := places.get(cells, "onhandnew")) != "":
            try:
                change = Decimal(str(new)) - Decimal(str(places.get(cells, "onhandcurrent")))
                places.put(cells, _AVAILABLE, Decimal(str(available)) + change)
            except ArithmeticError:
                places.put(cells, _AVAILABLE, new)
            # Or a refused row, imported again, would be changed twice.
            places.put(cells, "onhandnew", "")
        return bool(places.get(cells, _AVAILABLE) != "not stocked")

    return mend


def _woocommerce(places: _Places) -> Mend:
    """A variation names its parent by SKU or as `id:12`, and may leave things to it."""
    names: dict[str, Any] = {}

    def mend(cells: Cells) -> bool:
        places.unguard_codes(cells)
        sku, name = places.get(cells, "sku"), places.get(cells, "name")
        if str(places.get(cells, "type")).startswith(("variable", "grouped")):
            names[str(sku)] = names[f"id:{places.get(cells, 'id')}".removesuffix(".0")] = name
            return bool(sku)
        if not name and (parent := places.get(cells, "parent")):
            places.put(cells, "name", names.get(str(parent), ""))
        if places.get(cells, "stock") == "parent":
            places.put(cells, "stock", "")
        return True

    return mend


def _magento(places: _Places) -> Mend:
    """Below a product come its translations, each with the code of a store view."""
    last = [None]

    def mend(cells: Cells) -> bool:
        before, last[0] = last[0], places.get(cells, "sku")
        return not (places.get(cells, "storeviewcode") and before == last[0])

    return mend


class System(NamedTuple):
    # Empty unless its headers are certain to be that system's.
    name: str
    start: Callable[[], Mend]


_KNOWN_BY: Mapping[tuple[str, ...], tuple[str, Callable[[_Places], Mend]]] = {
    ("sku", _AVAILABLE, "onhandcurrent"): ("Shopify", _shopify_inventory),
    ("variantsku",): ("Shopify", _under_their_product),
    ("urlhandle", "sku"): ("Shopify", _under_their_product),
    ("type", "sku", "regularprice"): ("WooCommerce", _woocommerce),
    ("type", "sku", "parent"): ("WooCommerce", _woocommerce),
    ("sku", "storeviewcode"): ("Magento", _magento),
    **dict.fromkeys(
        [("handle", "sku"), ("variantid", "productid"), ("variantidnoneditable",), (_KIND,)],
        ("", _under_their_product),
    ),
}


def system_of(headers: Sequence[str], rows: Rows) -> System | None:
    places, first_rows = _Places(headers), [cells for _, cells in islice(rows, 200)]
    for index in range(min(len(headers), 20)):
        kinds = {str(cell_at(cells, index)).lower() for cells in first_rows}
        if "product" in kinds and kinds & (_VARIANT_KINDS | _IMAGE_KINDS):
            places.by_key[_KIND] = index
    for keys, (name, habits) in _KNOWN_BY.items():
        if all(key in places.by_key for key in keys):
            return System(name, partial(habits, places))
    return None
