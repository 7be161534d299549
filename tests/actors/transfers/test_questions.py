"""Judge by the cells, ask once, and remember."""

import io

import pytest
from xlsxwriter import Workbook

from tests.actors.transfers.helpers import stocks, workbook

PRICES = "SELECT currency, price / 1e6 FROM shop_prices WHERE combination_id = 1 ORDER BY 1"


def formatted(number_format, sheet_name=None):
    with Workbook(data := io.BytesIO()) as book:
        sheet = book.add_worksheet(sheet_name)
        sheet.write_row("B1", ["sku", "weight", "price"])
        sheet.write_row("B2", ["BOWL", 1], book.add_format({"num_format": '0 "Ft"'}))
        sheet.write("D2", 20, book.add_format({"num_format": number_format}))
    return data.getvalue()


def run(site, kind, content, *options, code=None):
    name = "a.xlsx" if content[:2] == b"PK" else "a.xml" if content[:1] == "<" else "a.csv"
    return site.shop("import", kind, site.file(name, content), *options, code=code).output


OTHER_CURRENCIES = [
    ("sku;price;Валюта\nBOWL;20;UAH\n", "UAH"),
    ("sku;price;x\nBOWL;20;zł\n", "PLN"),
    ("sku;price;x\n" + "42;1;EUR\n" * 300 + "BOWL;20;try\n", "TRY"),
    ("Цены в рублях\nsku;price\nBOWL;20\n", "RUB"),
    ("Прайс, грн\nsku;price\nBOWL;20\n", "UAH"),
    ("Árlista forint\nsku;price\nBOWL;20\n", "HUF"),
    ("Spring list (R)\nsku;price\nBOWL;20\n", "ZAR"),
    ("sku;price;Cost ₴\nBOWL;20;1\n", "UAH"),
    ("<o><sku>BOWL</sku><price>20</price><ц><в>RUB</в></ц></o>", "RUB"),
    ("sku;price;Валюта\nBOWL;20;UAH\n42;;-\n007;1;n/a\nJUG;1;UAH\n", "UAH"),
    *(
        (f"sku;price;x\nBOWL;20;{sign}\n", code)
        for sign, code in (("kr.", "DKK"), ("Ft", "HUF"), ("R$", "BRL"), ("Usd", "USD"))
    ),
    ("Ціни в грн\nsku;price;currency\nBOWL;20;\n", "UAH"),
    ("sku;price\nBOWL;20\nAll prices in UAH\n", "UAH"),
    ("Sterling Tools Ltd price list\nsku;price\nBOWL;20\n", "GBP"),
    ("Price list. Free shipping over £500\nsku;price\nBOWL;20\n", "GBP"),
    ("Price list. Free shipping over 500 USD\nsku;price\nBOWL;20\n", "USD"),
    (formatted("0.00", sheet_name="Prices in USD"), "USD"),
    (formatted("#,##0 [$SEK]"), "SEK"),
    (formatted('#,##0\\ "kr";-0'), "SEK"),
    (formatted("[$$-409]#,##0"), "USD"),
]


@pytest.mark.parametrize(("content", "code"), OTHER_CURRENCIES, ids=range(len(OTHER_CURRENCIES)))
def test_another_currency_is_asked_about(catalog, content, code):
    assert f"--currency {code}" in run(catalog, "prices", content, code=1)
    assert catalog.sql(PRICES) == [("EUR", 14)]


NO_DOUBT = [
    "TOP SELLERS - R & D\nsku;price;Place;Size;Peso\nBOWL;20;TOP;R;1\n",
    "Tarif en euros\nsku;price;Waluta\nBOWL;20;EUR\n",
    "sku;price;x\nBOWL;20;USD\n42;1;RED\n",
    formatted("#,##0 [$€-40C]"),
    formatted("[$-409]0.00"),
    "Bought in USD\nsku;price;currency;Colour;Size\nBOWL;20;EUR;Gold;XL\n",
]


@pytest.mark.parametrize("content", NO_DOUBT, ids=range(len(NO_DOUBT)))
def test_a_word_or_our_own_currency_is_no_doubt(catalog, content):
    run(catalog, "prices", content, code=0)
    assert catalog.sql(PRICES) == [("EUR", 20)]


def test_all_questions_come_at_once_and_are_asked_only_once(catalog):
    def night(price, sign="USD", title="", encoding="cp1250"):
        rows = f"BOWL;Hrnek černý, velký;{price},50;{sign}\n42;Příbor stříbrný, šťavnatě žlutý;1,00;{sign}\n"
        return f"{title}Kód;Název;Cena;Měna\n{rows}".encode(encoding)

    asked = run(catalog, "products", night(1), "--column", "price=Cena", code=1)
    for words in (
        "--encoding cp1250   Hrnek černý",
        "--encoding cp1251",
        "ref=",
        "title=",
        "--currency USD",
    ):
        assert words in asked
    answers = [
        "--encoding=cp1250",
        "--currency=usd",
        "--column=ref=Kód",
        "--column=title=Název",
        "--column=price=Cena",
    ]
    run(catalog, "products", night(1), *answers, "--dry-run", code=0)
    assert catalog.json("layout", "list") == []
    assert "saved as layout 1" in run(catalog, "products", night(1), *answers, code=0)

    said = run(catalog, "products", night(2, title="Ceník\n\n", encoding="utf-8"), code=0)
    assert "answers of layout 1" in said and "above the header, which were not imported: 1" in said
    run(catalog, "products", night(3), code=0)
    assert catalog.sql(PRICES) == [("EUR", 14), ("USD", 3.5)]
    assert "--currency GBP" in run(catalog, "products", night(4, "GBP"), code=1)
    run(catalog, "products", night(5), "--currency", "EUR", code=0)
    assert catalog.sql(PRICES) == [("EUR", 5.5), ("USD", 3.5)]

    catalog.shop("layout", "forget", "1")
    assert "ref=" in run(catalog, "products", night(1), code=1)


def test_a_layouts_currency_holds_until_the_file_states_another(catalog):
    def night(title, price, *options, code):
        content = f"{title}\nsku;price;Bought in\nBOWL;{price};GBP\n"
        return run(catalog, "prices", content, *options, code=code)

    night("Acme ($)", 1, "--currency=USD", code=0)
    night("Acme, March", 2, code=0)
    night("Prices in USD", 3, code=0)
    for title, other in (("Free shipping over 100 €", "EUR"), ("All prices in GBP", "GBP")):
        asked = night(title, 4, code=1)
        assert f"--currency {other}" in asked and "--currency USD" in asked
    assert catalog.sql(PRICES) == [("EUR", 14), ("USD", 3)]
    night("Free shipping over 100 €", 5, "--currency=USD", code=0)
    night("Free shipping over 200 €", 6, code=0)
    assert catalog.sql(PRICES) == [("EUR", 14), ("USD", 6)]


def test_a_layouts_decimal_mark_yields_to_what_the_cells_prove(catalog):
    columns = ("--column=ref=Art", "--column=stock=Menge")
    run(catalog, "stock", "Art;Menge\nBOWL;1.250\n", *columns, "--decimal=,", code=0)
    run(catalog, "stock", "Art;Menge\n007;2.500\n", code=0)
    run(catalog, "stock", "Art;Menge\nBOWL;1.125\n42;20.50\n", code=0)
    assert stocks() == {"BOWL": 1.125, "007": 2500, "42": 20.5}


def test_a_layout_that_leaves_the_unit_out_asks_about_a_new_one(catalog):
    run(catalog, "stock", "sku;qty;UoM\nBOWL;5;kg\n", "--column=unit=-", code=0)
    run(catalog, "stock", "sku;qty;UoM\nBOWL;6;KG\n", code=0)
    assert '"g"' in run(catalog, "stock", "sku;qty;UoM\nBOWL;5000;g\n", code=1)
    assert stocks() == {"BOWL": 6}


def test_an_encoding_that_the_file_cannot_have_is_refused(catalog):
    assert "not text" in run(catalog, "stock", "sku,qty\nBOWL,1\n", "--encoding=utf-16", code=1)


def test_a_flag_for_one_of_our_own_files_is_not_remembered(catalog):
    run(catalog, "prices", "ref,price\nBOWL,20\n", "--currency", "USD", code=0)
    assert catalog.json("layout", "list") == []


def test_an_id_alone_is_asked_about(catalog):
    assert '--column id="id"' in run(catalog, "stock", "id,stock\n1,2\n", code=1)
    run(catalog, "stock", "id,stock\n1,2\n", "--column", "id=id", code=0)
    run(catalog, "stock", "id,stock\n1,3\n", code=0)
    assert stocks() == {"BOWL": 3}


SHAPES = [
    "Artikel;Preis\nBOWL;14,50\n007;23,90\n",
    "Liste\nArtikel\tText\tPreis\nBOWL\tBol, bleu, 12 cm\t3\n007\tx\t4\n",
    "Artikel,Preis\nBOWL,1\n007,2,fin de série\n42,3\n",
    workbook(
        {"A1": ["Artikel", "Preis"], "A2": ["BOWL", 1], "A3": ["007", 6, "fin"], "A4": ["42", 2]}
    ),
]


@pytest.mark.parametrize("content", SHAPES, ids=range(len(SHAPES)))
def test_the_header_is_found_by_the_tables_shape(catalog, content):
    asked = run(catalog, "prices", content, code=1)
    assert 'headers are: "Artikel", ' in asked and "Which" not in asked


def test_a_missing_header_and_two_separators_are_asked_about(catalog):
    content, columns = "BOWL;14,5\n007;23,9\n", ("--column=ref=A", "--column=stock=B")
    asked = run(catalog, "stock", content, code=1)
    assert "--separator semicolon" in asked and "--header-row 0" in asked
    assert "--header-row 0" in run(
        catalog, "stock", content, "--column=ref=BOWL", "--column=stock=14,5", code=1
    )
    run(catalog, "stock", content, *columns, "--header-row=0", "--separator=;", code=0)
    assert set(stocks()) == {"BOWL", "007"} and catalog.json("layout", "list") == []
