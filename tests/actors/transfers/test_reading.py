import bz2
import gzip
import io
import tarfile
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shop import ShopError
from shop.actors.transfers.files import archives
from shop.actors.transfers.files.cells import CellError, number_of
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.questions import Answers
from shop.actors.transfers.files.reading import open_table
from tests.actors.transfers.helpers import stocks, workbook, zipped

CLEAN = "ref,stock\nTHÉ,1234.5\n007,0\n"


def tarred(entry, content=b""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def link():
    entry = tarfile.TarInfo("stock.csv")
    entry.type, entry.linkname = tarfile.SYMTYPE, "elsewhere"
    return entry


AS_PEOPLE_SAVE_IT = {
    "excel.CSV": "Inventaire;;\r\n;;\r\nRéférence;QTY;Note\r\nTHÉ;1 234,50;é\r\n;;\r\n007;0;\r\n".encode(
        "cp1252"
    ),
    "unicode.txt": 'SKU\tQuantity\r\nTHÉ\t"1,234.50"\r\n007\t0\r\n'.encode("utf-16"),
    "mac.csv": '\ufeffsep=|\r Ref |Stock\rTHÉ |1.234,5\r="007"|0',
    "book.xlsx": workbook(
        {"A1": ["Notes"]},
        {"B2": ["Stock list"], "B4": ["SKU", "Qty"], "B5": ["THÉ", 1234.5], "B7": ["007", 0]},
    ),
    "nested.json": '{"meta": {"n": 2}, "data": {"items": [{"sku": "THÉ", "qty": 1234.5, "tags": []}, {"qty": 0, "sku": "007"}]}}',
    "feed.xml": '<f xmlns="urn:x"><g><i sku="THÉ"><qty>1234.5</qty></i></g><g><i sku="007"><qty>0</qty></i></g></f>',
    "mac.zip": zipped({"in/stock.csv": CLEAN, "__MACOSX/in/._stock.csv": "x", "README.txt": "x"}),
    "stock.csv.gz": gzip.compress(CLEAN.encode()),
    "stock.csv.bz2": bz2.compress(CLEAN.encode()),
    "stock.tgz": tarred(tarfile.TarInfo("stock.csv"), CLEAN.encode()),
}


@pytest.mark.parametrize("name", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_reads_like_a_clean_one(catalog, name):
    file = catalog.file(name, AS_PEOPLE_SAVE_IT[name])
    outcome = catalog.json("import", "stock", file)
    assert (outcome["imported"], outcome["refused"], outcome["errors"]) == (2, 0, [])
    assert stocks() == {"THÉ": Decimal("1234.5"), "007": 0}
    assert file.exists() and list((catalog.folder / "var/data-transfer/import").iterdir()) == []


REFUSED = {
    "stock.pdf": ("x", "supported extension"),
    "empty.csv": ("", "empty"),
    "header.csv": ("ref,stock\n", "no rows"),
    "columns.csv": ("ref,Qty on hand\nBOWL,1\n", '"ref", "Qty on hand"'),
    "twice.csv": ("sku,reference,stock\nBOWL,007,1\n", "could each be"),
    "fake.xlsx": (CLEAN, "not a readable XLSX"),
    "fake.csv": (workbook({"A1": ["ref"]}), "not text"),
    "far.xlsx": (workbook({"A1": ["ref", "stock"], "XFD1048576": ["x"]}), "stray cell"),
    "sheets.xlsx": (workbook(*[{"A1": ["ref", "stock"], "A2": ["BOWL", 1]}] * 2), "several tables"),
    "cut.json": ('[{"ref": "BOWL", "stock": 1}, {', "not valid JSON"),
    "deep.json": ("[" * 100_000, "32 levels"),
    "entity.xml": ('<!DOCTYPE r [<!ENTITY a "b">]><r><i><ref>&a;</ref></i></r>', "entities"),
    "escape.zip": (zipped({"../stock.csv": CLEAN}), '".."'),
    "crowd.zip": (zipped({f"{number}.bin": "" for number in range(1001)}), "1,000 entries"),
    "two.zip": (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "several tables"),
    "link.tgz": (tarred(link()), "link"),
    "bomb.csv.gz": (gzip.compress(bytes(2**22)), "once extracted"),
    "bomb.xlsx": (zipped({"xl/sharedStrings.xml": bytes(2**22)}), "once extracted"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_whole_with_its_cause(catalog, name, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED", 2**21)
    content, cause = REFUSED[name]
    assert cause in catalog.shop("import", "stock", catalog.file(name, content), code=1).stderr
    assert stocks() == {} and list((catalog.folder / "var/data-transfer/import").iterdir()) == []


def test_the_options_settle_what_a_file_leaves_open(catalog):
    file = catalog.file("open.csv", 'ref,Qty on hand\nTHÉ,"1,800"\n'.encode("cp850"))
    options = ["import", "stock", file, "--column", "stock=Qty on hand", "--encoding", "cp850"]
    assert "1.8 or 1800" in catalog.json(*options, code=1)["errors"][0]["reason"]
    catalog.shop(*options, "--decimal", ",")
    assert stocks() == {"THÉ": Decimal("1.8")}


def test_a_later_cell_is_a_clue_for_its_column(catalog):
    catalog.shop("import", "stock", catalog.file("clue.csv", "ref;stock\nBOWL;1,800\n007;2.5\n"))
    assert stocks() == {"BOWL": 1800, "007": Decimal("2.5")}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[
            ("12,5 €", "12.5"),
            ("EUR 1'234.50", "1234.5"),
            ("−3", "-3"),
            ("(4.00)", "-4"),
            (",5", "0.5"),
        ],
        *[
            ("0,125", "0.125"),
            ("1,234,567", "1234567"),
            ("1\u202f234", "1234"),
            ("0.1234565", "0.123457"),
        ],
        *[
            ("1.234", None),
            ("1,23,4", None),
            ("12 5", None),
            ("NaN", None),
            ("1e10", None),
            ("5%", None),
            ("--1", None),
        ],
    ],
)
def test_a_number_is_read_or_refused_and_never_guessed(text, number):
    if number is None:
        with pytest.raises(CellError):
            number_of(text, None, lambda: None)
    else:
        assert number_of(text, None, lambda: None) == Decimal(number)


@given(
    name=st.sampled_from(list(AS_PEOPLE_SAVE_IT)),
    place=st.integers(0, 6000),
    damage=st.binary(max_size=8),
)
def test_any_file_gives_rows_or_our_own_error(tmp_path, name, place, damage):
    content = AS_PEOPLE_SAVE_IT[name]
    content = content.encode() if isinstance(content, str) else content
    place %= len(content)
    (file := tmp_path / name).write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        with open_table(
            file, Columns({"ref": ["sku", "reference"]}, [["ref"]]), Answers()
        ) as table:
            assert all(number > 0 for number, _ in table.rows())
    except ShopError as error:
        assert str(error)


def test_a_file_of_over_100_mb_is_refused_before_it_is_read(tmp_path):
    with (path := tmp_path / "stock.csv").open("w") as file:
        file.write(CLEAN)
        file.truncate(100 * 2**20 + 1)

    with (
        pytest.raises(ShopError, match="larger than 100 MB"),
        open_table(path, Columns({"ref": ["ref"]}, []), Answers()),
    ):
        pass
