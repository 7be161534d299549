import csv
from datetime import datetime

import pytest

import shop
from shop.catalog import Customer, Order
from tests.actors.transfers.helpers import rows_of

AWKWARD = """[
{"ref": "+A1", "title": "=1+1", "stock": -3, "price": 1.234},
{"ref": "'@x", "title": "a\\u0001b\\r\\nc _x0041_ <&>\\"; é", "stock": 9999999999.999999, "ean": "0000000000017"},
{"ref": "00420", "title": "-", "stock": 1234, "price": 0}
]"""


@pytest.fixture
def awkward(site):
    assert site.json("import", "products", site.file("awkward.json", AWKWARD))["imported"] == 3
    return site


@pytest.mark.parametrize(
    "name",
    [
        "a.csv",
        "a.xlsx",
        "a.json",
        "a.xml",
        "a.tsv",
        "a.jsonl",
        "a.zip",
        "a.xlsx.tar",
        "a.json.gz",
        "a.xml.tar.bz2",
        "semicolons.csv",
    ],
)
def test_an_export_imports_back_unchanged(awkward, name):
    for kind, count in (("products", 3), ("stock", 3), ("prices", 2)):
        awkward.shop("export", kind, "--output", name, *["--semicolons"] * name.startswith("semi"))
        outcome = awkward.json("import", kind, name, "--dry-run")
        assert (outcome["changes"], outcome["errors"], outcome["unchanged"]) == ([], [], count)


def test_a_formula_stays_text_and_a_negative_number_stays_a_number(awkward):
    text = awkward.shop("export", "products", "--output", "-").stdout
    assert text.startswith("\ufeffref,title,ean,stock,price") and "'+A1,'=1+1,,-3,1.2340" in text

    awkward.shop("export", "products", "--output", "a.xlsx")
    assert rows_of("a.xlsx")[1] == [
        "+A1",
        "=1+1",
        "",
        -3,
        1.234,
    ]


def test_orders_are_chosen_by_the_shops_own_days(sql_site):
    site = sql_site
    site.configure(SHOP_TIMEZONE="Europe/Paris")
    with shop.transaction() as session:
        customer = Customer(email="one@example.com", name="One")
        for ref, hour in (("eve", 22), ("next-day", 23)):
            session.add(
                Order(
                    ref=ref,
                    total=1,
                    currency="EUR",
                    customer=customer,
                    created_at=datetime(2026, 1, 31, hour),
                )
            )

    def export(*dates, code=0):
        return site.shop("export", "orders", "--output", "-", *dates, code=code).output

    assert (
        "next-day" not in (text := export("--from", "31.01.2026", "--to", "2026-01-31"))
        and "eve" in text
    )
    assert export("--from", "2026-03-01").split() == [text.split()[0]]
    assert "not a valid date" in export("--to", "2026-02-30", code=1)
    assert "Swap" in export("--from", "2026-02-01", "--to", "2026-01-01", code=1)
    assert "one@example.com" in site.shop("export", "customers", "--output", "-").stdout


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t1", "\r1", " =1", "'=1"])
def test_every_start_of_a_formula_is_guarded_in_a_csv_file(site, text):
    site.json("import", "products", site.file("a.csv", "ref,title\nBOWL,Bowl\n"))
    site.sql("UPDATE shop_products SET title = :text", text=text)
    site.shop("export", "products", "--output", "out.csv")

    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["title"] for row in csv.DictReader(file)] == [f"'{text}"]
