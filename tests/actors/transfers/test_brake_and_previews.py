import html
import re

import pytest

from shop.transfers import find_transfer, start_import
from tests.actors.transfers.helpers import rows_of, stocks, workbook
from tests.admin.test_mounted import Visitor, upload


def listing(site, count, stock, price):
    rows = "".join(f"P{number},Cup,{stock},{price}\n" for number in range(count))
    return site.file("feed.csv", f"ref,title,stock,price\n{rows}")


@pytest.mark.parametrize(
    ("products", "rows", "stock", "price", "is_stopped"),
    [
        (20, 11, 7, 20, True),
        (20, 11, 7, 5, True),
        (20, 11, 0, 10, True),
        (20, 10, 0, 99, False),
        (20, 20, 1, 19, False),
        (19, 19, 0, 99, False),
    ],
)
def test_the_brake_stops_what_looks_like_an_accident(
    site, products, rows, stock, price, is_stopped
):
    site.shop("import", "products", listing(site, products, 7, 10))
    said = site.shop("import", "products", listing(site, rows, stock, price), code=int(is_stopped))
    assert ("accident" in said.output) == is_stopped
    assert site.sql("SELECT min(price) = max(price) AND max(price) = 1e7 FROM shop_prices") == [
        (is_stopped,)
    ]
    assert "accident" not in site.shop("doctor", code=None).output
    site.shop("import", "products", "feed.csv", "--force")


def test_a_jobs_stopped_import_is_a_finding_until_a_person_confirms_it(sql_site, web):
    site = sql_site
    site.configure(SHOP_ALERT_URLS=f"json://{web.address}")
    site.shop("import", "products", listing(site, 20, 7, 10))
    site.shop("import", "stock", listing(site, 20, 0, 10), "--background")
    site.drain("async_heavy")
    assert stocks() == {} and "Import 2 looked" in site.shop("doctor", "--alert", code=None).output
    assert "accident" in str(web.posts)

    visitor = Visitor(site)
    assert "20 of the 20 products" in visitor.get("/admin/import/job/2").text
    visitor.post("/admin/import/job/2/confirm")
    site.drain("async_heavy")
    assert len(stocks()) == 20 and "accident" not in site.shop("doctor", code=None).output
    assert "was confirmed" in visitor.get("/admin/import/job/2").text


def test_confirm_applies_what_the_preview_showed(inline_site, stocked):
    site, visitor = stocked(inline_site), Visitor(inline_site)
    file = upload("ref,stock\nBOWL,7\nNEW,99\n007,6\n42,7\n007,6\n")
    visitor.post("/admin/import", kind="stock", preview="1", file=file)
    assert [find_transfer(2).outcome[each] for each in ("changed", "unchanged", "refused")] == [
        1,
        3,
        1,
    ]
    site.shop("import", "products", site.file("a.csv", "ref,title,stock\nNEW,New,3\nBOWL,Bowl,2\n"))
    page = visitor.post("/admin/import/job/2/confirm").text
    assert stocks() == {"NEW": 3, "BOWL": 2, "007": 6}
    assert "preview refused this row" in page and "preview left this row unchanged" in page


def test_confirm_changes_no_cell_that_the_preview_did_not_show(inline_site):
    site = inline_site
    site.shop("import", "products", listing(site, 20, 7, 10))
    stopped = start_import("products", listing(site, 20, 7, 25))
    site.shop("import", "products", site.file("a.csv", "ref,title,stock\nP3,Mug,0\n"))
    page = Visitor(site).post(f"/admin/import/job/{stopped.id}/confirm").text
    assert site.sql("SELECT DISTINCT price / 1e6 FROM shop_prices") == [(25,)]
    assert stocks() == {"P3": 0} and "left as it is now: 1 (5)" in page
    assert site.sql("SELECT title FROM shop_products WHERE ref = 'P3'") == [("Mug",)]


def test_the_brake_counts_each_currencys_prices(site):
    site.shop("import", "products", listing(site, 20, 7, 10))
    site.shop("import", "prices", "feed.csv", "--currency=GBP")
    said = site.shop("import", "products", listing(site, 20, 7, 1000), code=1).output
    assert "20 of the catalog's 20 prices in EUR" in said


def test_an_unattended_import_that_went_wrong_is_a_finding_until_its_source_is_imported(
    inline_site,
):
    site = inline_site
    site.shop("import", "products", listing(site, 20, 7, 10))
    start_import("stock", listing(site, 20, 0, 10))
    start_import("stock", site.file("other/feed.csv", "ref,stock\nP1,1\nX,1\nY,1\n"))
    said = site.shop("doctor", code=None).output
    assert "Import 2 looked like" in said and "Import 3 refused more" in said
    start_import("stock", listing(site, 20, 6, 10))
    start_import("stock", site.file("other/feed.csv", "ref,stock\nP1,1\n"))
    assert "Import " not in site.shop("doctor", code=None).output


def test_a_refused_row_of_an_inventory_is_counted_once(catalog):
    header = "SKU,Available (not editable),On hand (current),On hand (new)"
    catalog.shop("import", "stock", catalog.file("a.csv", f"{header}\nNEW,8,10,15\n"), code=1)
    catalog.shop("import", "products", catalog.file("b.csv", "ref,title\nNEW,New\n"))
    catalog.shop("import", "stock", find_transfer(2).refusals)
    assert stocks() == {"NEW": 13}


def test_refused_rows_survive_a_spreadsheet_and_more_of_them_than_good_ones_exit_1(catalog):
    content = "SKU;Qty;EAN\nBOWL;37,5;\n07;1.250;0000000000017\n007;ca 2;\n"
    catalog.shop("import", "stock", catalog.file("a.csv", content), code=1)
    header, first, second = rows_of(find_transfer(2).refusals)
    assert (first[2:], second[2:4]) == (["07", 1250, "0000000000017"], ["007", "ca 2"])

    first[2], second[3] = "42", 2.5
    catalog.shop(
        "import",
        "stock",
        catalog.file("b.xlsx", workbook({"A1": header, "A2": first, "A3": second})),
    )
    assert stocks() == {"BOWL": 37.5, "42": 1250, "007": 2.5}


def test_the_matching_screen_asks_and_an_earlier_preview_is_withdrawn(inline_site, stocked):
    stocked(inline_site)
    visitor = Visitor(inline_site)

    def answer(page, **answers):
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page))
        shape = {"kind": "prices", "separator": ";", "header_row": "1"}
        form = {name: html.unescape(value) for name, value in hidden.items()} | shape | answers
        return visitor.post("/admin/import", **form).text

    file = upload("Artikel;Preis;Geld\nBOWL;14,50;USD\n")
    page = visitor.post("/admin/import", kind="prices", preview="1", file=file).text
    assert "cannot be both" in answer(page, **{"column-ref": "Preis", "column-price": "Preis"})
    columns = {"column-ref": "Artikel", "column-price": "Preis"}
    assert 'type="radio" name="currency" value="USD"' in (page := answer(page, **columns))
    assert "Confirm the import" in answer(page, currency="USD", **columns)
    answer(visitor.get("/admin/import/job/2/matching").text, currency="EUR", **columns)
    assert "used already" in visitor.post("/admin/import/job/2/confirm").text
    assert "saved as layout 1" in visitor.post("/admin/import/job/3/confirm").text

    assert "Artikel" in visitor.get("/admin/import").text
    assert "Artikel" not in visitor.post("/admin/import/layouts/1/forget").text
    page = visitor.post("/admin/import", kind="products", file=upload("ref,stock\nBOWL,1\n")).text
    assert "another kind: Stock" in page


def test_a_preview_that_fails_on_its_file_is_no_failed_job(catalog):
    file = upload("sku,qty\nBOWL,1\nqty,sku\n1,42\n")
    Visitor(catalog).post("/admin/import", kind="stock", preview="1", file=file)
    catalog.drain("async_heavy")
    assert "second header" in find_transfer(2).reason and catalog.failed() == []
