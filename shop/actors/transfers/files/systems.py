"""The habits of other shop systems' own exports. Each is known by its headers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from shop.actors.transfers.files.headers import header_key

Cells = list[Any]
# Changes the cells in place. False for a row that says nothing of a product.
Mend = Callable[[Cells], bool]

_BARCODES = ("barcode", "barcodes", "variantbarcode", "variantbarcodes", "gtinupceanorisbn")
_CODES = ("sku", "variantsku", *_BARCODES)
_OF_A_VARIANT = (*_CODES, "price", "variantprice", "option1value", "variantinventoryqty")


class _Layout:
    def __init__(self, headers: Sequence[str]) -> None:
        self.places = {header_key(header): index for index, header in enumerate(headers)}

    def filled(self, cells: Cells, *keys: str) -> Iterator[tuple[int, Any]]:
        places = (self.places.get(key, len(cells)) for key in keys)
        return (
            (index, cells[index]) for index in places if index < len(cells) and cells[index] != ""
        )

    def get(self, cells: Cells, *keys: str) -> Any:
        return next((value for _, value in self.filled(cells, *keys)), "")

    def put(self, cells: Cells, key: str, value: Any) -> None:
        if (index := self.places.get(key, len(cells))) < len(cells):
            cells[index] = value

    def unguard_codes(self, cells: Cells) -> None:
        for index, code in self.filled(cells, *_CODES):
            cells[index] = code.removeprefix("'") if type(code) is str else code


def _shopify(layout: _Layout) -> Mend:
    """A product's first row has its title. The rows below are variants, or only images."""
    titles: dict[Any, Any] = {}

    def mend(cells: Cells) -> bool:
        layout.unguard_codes(cells)
        handle = layout.get(cells, "handle", "urlhandle")
        if title := layout.get(cells, "title"):
            titles.clear()
            titles[handle] = title
            return True
        layout.put(cells, "title", handle and titles.get(handle, ""))
        return not handle or layout.get(cells, *_OF_A_VARIANT) != ""

    return mend


def _woocommerce(layout: _Layout) -> Mend:
    """A variation names its parent by SKU or as `id:12`, and may leave things to it."""
    names: dict[str, Any] = {}

    def mend(cells: Cells) -> bool:
        layout.unguard_codes(cells)
        sku, name = layout.get(cells, "sku"), layout.get(cells, "name")
        if str(layout.get(cells, "type")).startswith(("variable", "grouped")):
            names[str(sku)] = names[f"id:{layout.get(cells, 'id')}".removesuffix(".0")] = name
            return bool(sku)
        if not name and (parent := layout.get(cells, "parent")):
            layout.put(cells, "name", names.get(str(parent), ""))
        if layout.get(cells, "stock") == "parent":
            layout.put(cells, "stock", "")
        return True

    return mend


def _magento(layout: _Layout) -> Mend:
    """Below a product come its translations, each with the code of a store view."""
    last = [None]

    def mend(cells: Cells) -> bool:
        before, last[0] = last[0], layout.get(cells, "sku")
        return not (layout.get(cells, "storeviewcode") and before == last[0])

    return mend


class System(NamedTuple):
    name: str
    start: Callable[[], Mend]


_KNOWN_BY: Mapping[tuple[str, ...], tuple[str, Callable[[_Layout], Mend]]] = {
    ("variantsku",): ("Shopify", _shopify),
    ("handle", "sku"): ("Shopify", _shopify),
    ("urlhandle", "sku"): ("Shopify", _shopify),
    ("type", "sku", "regularprice"): ("WooCommerce", _woocommerce),
    ("type", "sku", "parent"): ("WooCommerce", _woocommerce),
    ("sku", "storeviewcode"): ("Magento", _magento),
}


def system_of(headers: Sequence[str]) -> System | None:
    layout = _Layout(headers)
    for keys, (name, habits) in _KNOWN_BY.items():
        if all(key in layout.places for key in keys):
            return System(name, partial(habits, layout))
    return None
