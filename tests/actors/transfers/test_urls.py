import io
import re
import socket
from urllib.parse import quote

import paramiko
import pytest
import s3fs

import shop
from shop.actors.transfers import remote, storage
from shop.actors.transfers.files import archives
from shop.transfers import find_transfer, start_export, start_import
from tests.actors.transfers.helpers import stocks
from tests.admin.test_mounted import Visitor, upload
from tests.support.file_servers import PASSWORD, s3_server, sftp_server
from tests.support.site import ROOT, wait_until
from tests.test_docs import python_of

STOCK = b"ref,stock\nBOWL,2\n"


@pytest.fixture
def bucket(monkeypatch):
    with s3_server() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def sftp(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.folder))
    with sftp_server(site.file("supplier/stock.csv", STOCK).parent) as address:
        yield f"sftp://shop:{quote(PASSWORD)}@{address}"


def all_that_is_stored(site):
    return str(
        [site.sql(f"SELECT * FROM shop_{each}") for each in ("transfers", "import_sources", "jobs")]
    )


def test_a_file_comes_and_goes_by_sftp_and_its_password_stays_out_of_sight(catalog, sftp, caplog):
    caplog.set_level("INFO")
    said = catalog.shop("import", "stock", f"{sftp}/stock.csv").output
    said += catalog.shop("export", "stock", "--output", f"{sftp}/out/all.csv").output
    said += catalog.shop("import", "stock", f"{sftp}/absent.csv", code=1).output
    said += catalog.shop("export", "stock", "-o", f"{sftp}/a.csv", "--background", code=1).output

    assert (
        stocks() == {"BOWL": 2}
        and "BOWL,1,2" in (catalog.folder / "supplier/out/all.csv").read_text()
    )
    assert "absent.csv" in said and "fsspec's configuration" in said
    assert "secret" not in said + caplog.text + all_that_is_stored(catalog)


def test_a_server_whose_key_has_changed_gets_no_password(catalog, sftp):
    key = paramiko.RSAKey.generate(1024).get_base64()
    catalog.file(".ssh/known_hosts", f"[127.0.0.1]:{sftp.rpartition(':')[2]} ssh-rsa {key}\n")
    assert (
        "cannot be reached" in catalog.shop("import", "stock", f"{sftp}/stock.csv", code=1).stderr
    )


def test_an_unchanged_feed_is_skipped_and_its_outage_is_retried(catalog, web):
    catalog.declare(python_of(ROOT / "docs/imports.md")[0], SHOP_MODULES="shop.catalog,host")
    shop.set_setting("feed_url", f"http://{web.address}/feed?key=secret")
    web.page, web.answers = STOCK, [503, 503]
    catalog.command("schedule", "run", "host.pull_stock").finish()
    worker = catalog.worker("async", "async_heavy")
    wait_until(lambda: stocks() == {"BOWL": 2})
    assert "Retrying" in (log := worker.stop()) and "secret" not in log + all_that_is_stored(
        catalog
    )

    again = ("import", "stock", f"http://{web.address}/feed?key=another", "--if-changed")
    catalog.sql("UPDATE shop_combinations SET stock = 7000000")
    assert "skipped" in catalog.shop(*again).output and stocks() == {}
    web.page = STOCK.replace(b"2", b"3")
    assert catalog.json(*again)["imported"] == 1


def test_feeds_that_differ_by_their_query_are_each_skipped(catalog, web):
    def skipped(brand):
        web.page = f"ref,stock\nBOWL,{brand}\n".encode()
        feed = f"http://{web.address}/feed.php?brand={brand}"
        return "skipped" in catalog.shop("import", "stock", feed, "--if-changed").output

    assert list(map(skipped, (1, 2, 1, 2))) == [False, False, True, True]


@pytest.mark.parametrize("page", [b"", b"\n<!DOCTYPE html>\n<p>Back soon", b"<html lang=en>"])
def test_a_maintenance_page_is_an_outage(catalog, web, page):
    web.page = page
    with pytest.raises(remote.Unreachable, match="a web page, or nothing"):
        start_import("stock", f"http://{web.address}/a.csv")


def test_a_token_in_a_path_or_in_place_of_a_name_is_not_stored(catalog, web):
    web.page, web.answers = STOCK, [503]
    said = catalog.shop("import", "stock", f"http://{web.address}/secret", code=1).output
    for path in ("secret", "a.csv;session=secret"):
        said += catalog.shop("import", "stock", f"http://{web.address}/{path}").output
    export = ("export", "stock", "--background", "-o", f"http://secret@{web.address}/a.csv")
    said += catalog.shop(*export, code=1).output
    assert "secret" not in said + all_that_is_stored(catalog)


def test_the_size_limit_and_the_deadline_hold_while_downloading(catalog, web, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UPLOAD", 10)
    web.page = STOCK
    with pytest.raises(shop.ShopError, match="larger than"):
        start_import("stock", f"http://{web.address}/a.csv")
    monkeypatch.setattr(remote, "LONGEST_WAIT", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(shop.ShopError, match="Timeout"),
    ):
        start_import("stock", f"http://127.0.0.1:{silent.getsockname()[1]}/a.csv")
    assert storage.stored_files(catalog.runtime, "import") == {}


def test_an_open_file_needs_a_name(inline_site, stocked):
    stocked(inline_site)
    with pytest.raises(shop.ShopError, match="file_name"):
        start_import("stock", io.BytesIO(STOCK))
    assert start_import("stock", io.BytesIO(STOCK), file_name="a.csv").outcome["imported"] == 1


def test_a_web_server_and_a_worker_that_share_no_folder(catalog, bucket):
    site = catalog
    site.configure(SHOP_FILES_URL="s3://files/shop")
    visitor = Visitor(site)

    def work():
        site.drain("async_heavy", SHOP_DATA_DIR=str(site.folder / "elsewhere"))

    file = upload("Code;Count\nBOWL;2\nann@example.com;3\nGONE;4\n")
    page = visitor.post("/admin/import", kind="stock", file=file).text
    answers = {"column-ref": "Code", "column-stock": "Count"}
    visitor.post(
        "/admin/import",
        kind="stock",
        ticket=re.search('"ticket" value="(.+?)"', page)[1],
        **answers,
    )
    export = start_export("stock", "stock.xlsx", owner="1", to="s3://files/out/")
    work()

    assert stocks() == {"BOWL": 2} and bucket.exists("files/out/stock.xlsx")
    assert find_transfer(export.id).file.startswith("s3://files/shop/export/")
    for path in ("import/job/2/refused", f"export/job/{export.id}/download"):
        assert visitor.get(f"/admin/{path}").data.startswith(b"PK")
    assert not [each for each in site.folder.glob("*/data-transfer/*/*") if each.is_file()]
    assert start_import("stock", "s3://files/out/stock.xlsx", dry_run=True).state == "queued"
    work()

    counts = shop.forget("ann@example.com")
    assert (counts["refused_rows"], counts["files"], counts["left"]) == (1, 1, 0)
    assert shop.forget("ann@example.com")["refused_rows"] == 0
    site.sql("UPDATE shop_transfers SET finished_at = finished_at - 2 * 86400")
    site.shop("schedule", "run", "maintenance-purge")
    assert bucket.find("files/shop/export") == [] and find_transfer(export.id).file is None

    assert "SHOP_FILES_URL" not in site.shop("doctor", code=None).output
    site.configure(SHOP_FILES_URL="s3://absent")
    assert "SHOP_FILES_URL cannot be written" in site.shop("doctor", code=None).output
