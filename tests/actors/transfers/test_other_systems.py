"""What a file says about a value is honoured or refused, and never dropped."""

import datetime as dt
import io
import re
import zipfile

import pytest

from shop.transfers import find_transfer
from tests.actors.transfers.helpers import rows_of, workbook, zipped

SEED = "ref,title,stock,price\nBOWL,Old,7,7\nTRAY,Old,7,7\nJUG,Old,7,7\n"
STATE = """
SELECT c.ref, p.title, c.stock / 1e6, c.ean, r.price / 1e6, r.promo_price / 1e6, r.currency
FROM shop_combinations c JOIN shop_products p ON p.id = c.product_id
LEFT JOIN shop_prices r ON r.combination_id = c.id
"""


@pytest.fixture
def shop(site):
    site.shop("import", "products", site.file("seed.csv", SEED))
    site.seeded = state_of(site)
    return site


def state_of(site):
    def word(value):
        return f"{value:g}" if isinstance(value, float) else value

    return {" ".join(word(each) for each in row if each is not None) for row in site.sql(STATE)}


def run(site, call, content):
    """What has changed, and all that the command said."""
    kind, name, *options = call.split()
    result = site.shop("import", kind, site.file(name, content), *options, code=None)
    return state_of(site) - site.seeded, result.output


def corrected(refusals):
    header, row = rows_of(refusals)
    return workbook({"A1": header, "A2": [20 if cell == "2O" else cell for cell in row]})


def with_cell(xml):
    """A workbook whose cell C3, a price, is that XML."""
    book = zipfile.ZipFile(io.BytesIO(workbook({"B2": ["sku", "price"], "B3": ["BOWL", 1]})))
    entries = {name: book.read(name).decode() for name in book.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    return zipped(entries | {sheet: entries[sheet].replace('<c r="C3"><v>1</v></c>', xml)})


def with_date():
    from xlsxwriter import Workbook

    with Workbook(data := io.BytesIO(), {"default_date_format": "d-mmm"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["sku", "name"])
        sheet.write_row("A2", [dt.date(2027, 4, 1), "Hook"])
    return data.getvalue()


SHOPIFY = """Handle,Title,Option1 Value,Variant SKU,Variant Inventory Qty,Variant Price,Variant Compare At Price,Variant Barcode,Image Src
bowl,Bowl,Small,BOWL,2,9.00,,'2000000000015,a.jpg
bowl,,Large,TRAY,3,11.00,,,b.jpg
bowl,,,,,,,,c.jpg
"""
WOO = """ID,Type,SKU,Name,"GTIN, UPC, EAN, or ISBN",In stock?,Stock,Weight (kg),Sale price,Regular price,Parent
1,variable,,Bowl,,1,,,,,
3,variation,BOWL,,,1,'-2,0.4,8,9,id:1
2,variation,JUG,Bowl - Large,,1,parent,0.6,,11,id:1
"""
FEED = """<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Our feed</title>
<item><g:id>3</g:id><title>Bowl</title><g:price>9.00 USD</g:price><g:shipping><g:price>2 USD</g:price></g:shipping></item>
</channel></rss>"""
USD = {"BOWL Old 7 20 USD"}

# The command's arguments, the file, and the rows of the catalog that are new.
HONOURED = [
    ("products a.csv", 'ref,text,title\nBOWL,"Red, blue\nS, M",New\n', {"BOWL New 7 7 EUR"}),
    ("prices a.csv", "sku,price,Sale Price\nBOWL,49,0.00\n", {"BOWL Old 7 49 EUR"}),
    (
        "products squarespace.csv",
        "Product ID [Non Editable],Variant ID [Non Editable],Title,SKU\na,b,Soap,BOWL\n,c,,JUG\n",
        {"BOWL Soap 7 7 EUR", "JUG Soap 7 7 EUR"},
    ),
    (
        "products wix.csv",
        "handle,fieldType,name,sku\nbag,PRODUCT,Bag,\nbag,VARIANT,,JUG\nbag,MEDIA,,\n",
        {"JUG Bag 7 7 EUR"},
    ),
    (
        "products bigcommerce.csv",
        "Item,ID,Name,SKU\nProduct,7,Towel,BOWL\nVariant,1,,JUG\nImage,2,,\n",
        {"BOWL Towel 7 7 EUR", "JUG Towel 7 7 EUR"},
    ),
    (
        "stock inventory.csv",
        "Handle,SKU,Available (not editable),On hand (current),On hand (new)\n"
        "a,BOWL,8,10,\nb,JUG,8,10,5\nc,TRAY,not stocked,not stocked,\n",
        {"BOWL Old 8 7 EUR", "JUG Old 3 7 EUR"},
    ),
    *(
        ("stock a.csv", f'sku,qty,ean\nBOWL,7,"{typed}"\n', {"BOWL Old 7 2000000000015 7 EUR"})
        for typed in (
            "asin:B0; ean:2000000000015; upc:036000291452",
            "200-000000001-5",
            "2000000000015.0",
        )
    ),
    ("products a.csv", 'sku,name\n"ROPE-3,5",Rope\n', {"ROPE-3,5 Rope 0"}),
    ("prices a.csv", "ref,price,\nBOWL,8,ask first\n", {"BOWL Old 7 8 EUR"}),
    ("prices a.csv", "ALL PRICES PER POUND\nref,price\nBOWL,8\n", {"BOWL Old 7 8 EUR"}),
    ("prices a.csv --column price=priceUSD", "ref,priceUSD\nBOWL,20\n", USD),
    *(
        ("prices a.csv", f"{title}\nref;price\nBOWL;20\n", USD)
        for title in ("Prices in USD, valid in May", "Price list (USD)", "Preise ab 1. Mai - USD")
    ),
    *(
        ("prices a.json", f'{{{stated}, "items": [{{"sku": "BOWL", "price": 20}}]}}', USD)
        for stated in ('"currency": {"code": "USD"}', '"default_currency": "USD"')
    ),
    ("prices a.xml", '<i><sku>BOWL</sku><price>20</price><currency code="USD"/></i>', USD),
    ("products a.csv", "sku,name\nBOWL,Therma™ bowl\n", {"BOWL Therma™ bowl 7 7 EUR"}),
    (
        "products a.csv",
        "sku,name\nBOWL,Théière émaillée\n".encode("cp1252"),
        {"BOWL Théière émaillée 7 7 EUR"},
    ),
    (
        "products a.csv",
        "sku,name,x\n" + f"JUG,Old,{'x' * 900}\n" * 400 + "BOWL,Thé,\n",
        {"BOWL Thé 7 7 EUR"},
    ),
    ("prices a.csv", "sku;price\nBOWL;8,50 €\n", {"BOWL Old 7 8.5 EUR"}),
    ("products a.csv", "sku,name,price,Currency\nBOWL,Old,20,usd\n", USD),
    ("prices a.csv", "sku,price_usd\nBOWL,20\n", USD),
    ("prices a.csv", "sku,Price (US$)\nBOWL,20\n", USD),
    ("prices a.csv", "sku,price\nBOWL,20 USD\n", USD),
    ("prices a.csv", "sku,price,Price currency\nBOWL,$20,USD\n", USD),
    ("prices a.csv", "All prices in USD\nsku,price\nBOWL,20\n", USD),
    ("prices a.xml", '<l><i><sku>BOWL</sku><price currency="USD">20</price></i></l>', USD),
    ("prices a.xml", '<l currency="USD"><i sku="BOWL" price="20"/></l>', USD),
    ("prices a.json", '{"rows": [{"sku": "BOWL", "price": 20}], "meta": {"currency": "USD"}}', USD),
    (
        "prices a.json",
        '[{"items": [{"sku": "BOWL", "price": 20}], "currency": "USD"},'
        ' {"items": [{"sku": "JUG", "price": 1}, {"sku": "TRAY", "price": 2, "currency": "EUR"}], "currency": "GBP"}]',
        USD | {"JUG Old 7 1 GBP", "TRAY Old 7 2 EUR"},
    ),
    (
        "prices a.json --column price=price.amount",
        '[{"sku": "BOWL", "price": {"amount": 20, "currency": "USD"}}]',
        USD,
    ),
    (
        "prices a.xml --column price=net",
        "<l><i><sku>BOWL</sku><cost><net>9</net></cost></i></l>",
        {"BOWL Old 7 9 EUR"},
    ),
    (
        "prices a.json --column ref=../sku",
        '[{"sku": "BOWL", "list": [{"price": 20, "currency": "USD"}]}]',
        USD,
    ),
    (
        "products a.json",
        '[{"variants": [{"sku": "BOWL", "title": "Default"}], "title": "Bowl"}]',
        {"BOWL Bowl 7 7 EUR"},
    ),
    ("prices a.csv", "sku,price,Sale price %\nBOWL,20,15\n", {"BOWL Old 7 20 EUR"}),
    ("stock a.csv", "sku,qty,UOM\nBOWL,2,pcs\n", {"BOWL Old 2 7 EUR"}),
    ("stock a.csv --column unit=-", "sku,qty,Unit\nBOWL,2,kg\n", {"BOWL Old 2 7 EUR"}),
    ("products a.csv --column price=-", "sku,name,price\nBOWL,New,1\n", {"BOWL New 7 7 EUR"}),
    ("stock a.csv --column id=ID", "ID,Type,Code,Shelf,Stock\n1,x,JUG,y,2\n", {"BOWL Old 2 7 EUR"}),
    ("products a.csv", "ref,title\n'007,Spy\n", {"'007 Spy 0"}),
    ("products a.csv", SHOPIFY, {"BOWL Bowl 2 2000000000015 9 EUR", "TRAY Bowl 3 11 EUR"}),
    ("stock a.csv", SHOPIFY, {"BOWL Old 2 2000000000015 7 EUR", "TRAY Old 3 7 EUR"}),
    ("prices a.csv", SHOPIFY, {"BOWL Old 7 9 EUR", "TRAY Old 7 11 EUR"}),
    (
        "products a.csv",
        "Title,URL handle,SKU,Price\nHook,hook,'0042,1\n,hook,,\n",
        {"0042 Hook 0 1 EUR"},
    ),
    ("products a.csv", WOO, {"BOWL Bowl -2 9 EUR", "JUG Bowl - Large 7 11 EUR"}),
    ("stock a.csv", WOO, {"BOWL Old -2 7 EUR"}),
    ("prices a.csv", WOO, {"BOWL Old 7 9 8 EUR", "JUG Old 7 11 EUR"}),
    (
        "products magento.csv",
        "sku,store_view_code,name,price,qty\nBOWL,,Bowl,9.000000,2.0000\nBOWL,fr,Bol,,\n",
        {"BOWL Bowl 2 9 EUR"},
    ),
    (
        "stock prestashop.csv",
        "Product ID;Name *;Reference #;EAN13;UPC;Quantity\n3;Bowl;BOWL;2000000000015;;2\n",
        {"BOWL Old 2 2000000000015 7 EUR"},
    ),
    ("products google.xml --column ref=id", FEED, {"3 Bowl 0 9 USD"}),
    (
        "products a.csv",
        "sku,name,stock,price\nBOWL,Old,1,2\nJUG,Old,3\nTRAY,Old\n",
        {"BOWL Old 1 2 EUR", "JUG Old 3 7 EUR"},
    ),
    ("products a.tsv", 'sku\tname\nBOWL\t"Luna" bowl\n', {'BOWL "Luna" bowl 7 7 EUR'}),
    ("products a.csv", 'sku,name\nBOWL,"9\\" bowl, a\\b"\n', {'BOWL 9" bowl, a\\b 7 7 EUR'}),
    ("products a.csv", 'sku,name,text\nBOWL,New,"Two, or\nthree lines"\n', {"BOWL New 7 7 EUR"}),
    ("products a.csv", "sku,name\nBOWL,A\nSKU,Name\nJUG,B\n", {"BOWL A 7 7 EUR", "JUG B 7 7 EUR"}),
    ("products a.csv", f"sku,name,text\nBOWL,New,{'x' * 200_000}\n", {"BOWL New 7 7 EUR"}),
    ("prices a.xlsx", with_cell('<c r="C3"><f>2*4</f><v>8</v></c>'), {"BOWL Old 7 8 EUR"}),
]
# The same, with the cause in place of the rows.
REFUSED = [
    ("products etsy.csv", 'TITLE,SKU\nCap,"C-S,C-M"\n', "is a list"),
    ("products a.csv", "handle,sku,name\na,BOWL,Old\nb,JUG,\n", "title is missing"),
    ("stock a.csv", "Order number,SKU,Quantity,Customer\n1,BOWL,2,Ann\n", "orders"),
    ("prices a.csv", "ref,price,\nBOWL,12,50\n", "more cells"),
    ("prices a.csv", "Prices in US dollars\nref,price\nBOWL,20\n", "not in EUR"),
    ("prices a.csv", "ref,price,Sale price (USD)\nBOWL,20,10\n", "--currency USD"),
    ("prices a.xml", '<i><sku>BOWL</sku><price unit="USD">20</price></i>', "--currency USD"),
    (
        "prices a.json",
        '{"supplier": {"currency": "USD"}, "items": [{"sku": "BOWL", "price": 20}]}',
        "--currency USD",
    ),
    ("prices a.json", '[{"sku": "BOWL", "price": 2000, "currency_minor_unit": 2}]', "a scale"),
    ("stock a.xml", '<i><sku>BOWL</sku><qty unitCode="DZN">2</qty></i>', "has no unit"),
    ("stock a.csv --column stock=Qty_dozens", "ref,Qty_dozens\nBOWL,2\n", "names a unit"),
    ("stock a.json", '[{"id": 1, "stock": 9, "product": {"sku": "JUG"}}]', "another system's"),
    ("prices a.csv", "sku,Price ($)\nBOWL,20\n", "is not in EUR"),
    ("prices a.csv", "sku,price\nBOWL,20 kr\nJUG,R$ 5\nTRAY,9 zł\n", "refused 3"),
    ("prices a.csv", "sku,Price (GBP),currency\nBOWL,20,USD\n", "is not in USD"),
    ("prices a.csv --column price=price_cents", "sku,price_cents\nBOWL,2000\n", "is not in EUR"),
    (
        "products a.xml",
        "<l><o><vendorCode>BOWL</vendorCode><name>B</name><price>9</price><currencyId>SEK</currencyId></o></l>",
        '"SEK" is unknown',
    ),
    ("stock a.csv", "sku,qty\nBOWL,3 BOX\nJUG,3 KGS\nTRAY,3 €\n", "refused 3"),
    ("stock a.xml", '<l><i><sku>BOWL</sku><qty unit="dozen">2</qty></i></l>', '"dozen" is refused'),
    ("stock a.csv", "ID,Type,Code,Shelf,Stock\n1,x,JUG,y,2\n", "may be another system's"),
    ("stock a.csv", "ID,Code,Stock\n1,JUG,2\n2,NEW,3\n", "another system's"),
    ("prices a.csv", "id,title,price\n1,Lamp,2\n", "another system's"),
    ("prices google.xml", FEED, "another system's"),
    ("prices a.json", '[{"sku": "BOWL", "price": 5, "regular_price": 8}]', "could each be"),
    ("products a.json", '{"name": "Catalogue", "items": [{"sku": "BOWL"}]}', "no column"),
    (
        "stock a.json",
        '[{"sku": "BOWL", "inventory": {"count": 3}}]',
        "The stock holds several values",
    ),
    (
        "products a.csv",
        "ref,created_at,status,total,currency,email,name\nO1,,paid,9,EUR,a@b.c,Ann\n",
        "orders",
    ),
    ("products a.csv", "sku,name,stock,price\nBOWL,Bowl,12.50\n", "fewer cells"),
    ("products a.csv", "sku,name,stock,price\nBOWL,Bowl,12\nJUG,Old,7,\n", "fewer cells"),
    ("stock a.csv", "sku,qty\nJUG,7\nqty,sku\n1,BOWL\n", "second header"),
    ("products a.csv", "sku,name\n1.5e+12,Hook\n", "shortened"),
    ("products a.xlsx", with_date(), "taken for a date"),
    ("prices a.xlsx", with_cell('<c r="C3"><f>2*4</f><v/></c>'), "never computed"),
    ("prices a.xlsx", with_cell('<c r="C3"><f>2*4</f><v>0</v></c>'), "never computed"),
    ("prices a.xlsx", with_cell('<c r="C3" t="e"><f>1/0</f><v>#DIV/0!</v></c>'), "formula's error"),
]


def name_of(value):
    return value if isinstance(value, str) and len(value) < 45 else ""


@pytest.mark.parametrize(("call", "content", "rows"), HONOURED, ids=name_of)
def test_it_is_honoured(shop, call, content, rows):
    changed, said = run(shop, call, content)
    assert changed == rows and "refused 0" in said


@pytest.mark.parametrize(("call", "content", "cause"), REFUSED, ids=name_of)
def test_it_is_refused_with_its_cause(shop, call, content, cause):
    changed, said = run(shop, call, content)
    assert changed == set() and cause in said


@pytest.mark.parametrize("last", ['Jug 9"', "Jug"])
def test_a_stray_quote_costs_its_own_row(shop, last):
    changed, said = run(
        shop, "products a.tsv", f'sku\tname\nBOWL\t"Bowl\nTRAY\tTray\nJUG\t{last}\n'
    )
    assert changed == {"TRAY Tray 7 7 EUR", f"JUG {last} 7 7 EUR"}
    assert "Row 2: The row has a quote that is not closed" in said


def test_two_stray_quotes_do_not_swallow_a_short_row_between_them(shop):
    rows = 'ref,title,stock,price\nBOWL,"Pipe,1,2\nTRAY,Hat,3\nJUG,Tube 12",5,6\n'
    assert run(shop, "products a.csv", rows)[0] == {"TRAY Hat 3 7 EUR", 'JUG Tube 12" 5 6 EUR'}


def test_the_file_of_refused_rows_keeps_the_choice_of_columns(shop):
    run(shop, "prices a.csv --column price=Trade_USD", "ref,price,Trade_USD\nBOWL,99,2O\n")
    assert run(shop, "prices b.xlsx", corrected(find_transfer(2).refusals))[0] == USD


def test_the_outcome_says_what_was_assumed_read_and_ignored(shop):
    file = shop.file("a.csv", "SKU;Name;Colour\nBOWL;Théière émaillée;x\n".encode("cp1252"))
    assumed, read, ignored = shop.json("import", "products", file, "--dry-run")["notices"]
    assert "Windows-1252" in assumed and "Théière" in assumed and "--encoding" in assumed
    assert 'ref ← "SKU"; title ← "Name"' in read and ignored.endswith('"Colour".')


def test_a_preview_by_id_shows_the_ref_and_the_title(shop):
    file = shop.file("a.csv", "id,price,currency\n3,1,USD\n")
    changes = shop.json("import", "prices", file, "--dry-run", "--column=id=id")["changes"]
    assert {(each["item"], each["title"]) for each in changes} == {("JUG", "Old")}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Prices in USD\nSKU;Price;Note\nJUG;1;\nBOWL;2O;=x\n"),
        (
            "a.json",
            '{"currency": "USD", "l": [{"sku": "JUG", "price": 1}, {"sku": "BOWL", "price": "2O"}]}',
        ),
    ],
)
def test_the_file_of_refused_rows_imports_once_it_is_corrected(shop, name, content):
    run(shop, f"prices {name}", content)
    header, row = rows_of(find_transfer(2).refusals)
    assert header[:2] == ["row", "reason"] and row[2:4] == ["BOWL", "2O"]
    changed, _ = run(shop, "prices b.xlsx", corrected(find_transfer(2).refusals))
    assert changed == USD | {"JUG Old 7 1 USD"}


def test_a_title_that_is_changed_in_one_row_of_a_product_is_kept(shop):
    shop.sql("UPDATE shop_combinations SET product_id = 1")
    changed, _ = run(shop, "products a.csv", "ref,title\nBOWL,New\nTRAY,Old\n")
    assert len(changed) == 3 and all(" New " in row for row in changed)


def test_a_workbook_that_we_write_formats_its_codes_as_text(shop):
    shop.shop("export", "stock", "--output", "stock.xlsx")
    with zipfile.ZipFile(shop.folder / "stock.xlsx") as book:
        styles, sheet = book.read("xl/styles.xml"), book.read("xl/worksheets/sheet1.xml")
    assert b'<xf numFmtId="49"' in styles or b'formatCode="@"' in styles
    assert re.findall(rb'<col min="(\d)"[^>]* style=', sheet) == [b"1", b"4"]
