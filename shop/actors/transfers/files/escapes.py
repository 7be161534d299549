"""How text survives a format that would run it or cannot hold it, and the way back."""

import re

_FORMULA = re.compile(r"['\s]*[=+\-@]|'*[\t\r]")
_AS_TEXT = re.compile(r'="([^"]*)"')
# The spelling that XLSX has for what XML cannot hold.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-F]{4}_)")
_SPELLED = re.compile(r"_x([0-9A-F]{4})_")


def guard_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def unguard_formula(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell, 1):
        return cell[1:]
    # Other systems write ="00420" to keep a spreadsheet from dropping the zeros.
    return found[1] if (found := _AS_TEXT.fullmatch(cell)) else cell


def spell_controls(text: str) -> str:
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unspell_controls(text: str) -> str:
    return _SPELLED.sub(lambda found: chr(int(found[1], 16)), text)
