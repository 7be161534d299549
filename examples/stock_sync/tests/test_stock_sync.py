import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from flask import Flask
from sqlalchemy import select
from stock_sync.jobs import push_all_stock, push_stock
from stock_sync.models import PushLog

import shop
from shop.catalog import Combination, Product


class Warehouse(BaseHTTPRequestHandler):
    def do_PUT(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.puts.append((self.path, body["quantity"], self.headers["Authorization"]))
        self.send_response(self.server.answers.pop(0) if self.server.answers else 204)
        self.send_header("Retry-After", "120")
        self.end_headers()


@pytest.fixture(autouse=True)
def app(tmp_path):
    app = Flask(__name__)
    app.config.update(DATABASE_URL=f"sqlite:///{tmp_path}/shop.db", SHOP_DATA_DIR=str(tmp_path))
    shop.Shop(app, modules=["shop.catalog", "stock_sync"])
    with app.app_context():
        shop.testing.migrate()
        with shop.transaction() as session:
            sizes = [Combination(ref=ref, stock=Decimal(5)) for ref in ("CAP/S", "CAP/M")]
            session.add(Product(ref="CAP", title="Cap", combinations=sizes))
        yield app


@pytest.fixture
def warehouse(app):
    with HTTPServer(("127.0.0.1", 0), Warehouse) as server:
        server.puts, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        shop.set_setting("stock_sync_url", f"http://127.0.0.1:{server.server_port}")
        shop.set_setting("stock_sync_token", "token")
        yield server
        server.shutdown()


def test_an_import_pushes_only_the_stock_that_changed(jobs, warehouse, tmp_path):
    (tmp_path / "stock.csv").write_text("ref,stock\nCAP/S,7\nCAP/M,5\n")
    shop.transfers.start_import("stock", tmp_path / "stock.csv")
    jobs.drain()

    jobs.assert_sent(push_stock, 1)
    assert warehouse.puts == [("/stock/CAP%2FS", 7, "Bearer token")]


def test_a_second_delivery_pushes_and_logs_nothing(jobs, warehouse):
    push_stock.send(1)
    jobs.drain(twice=True)

    with shop.transaction() as session:
        assert len(session.scalars(select(PushLog)).all()) == len(warehouse.puts) == 1


def test_a_combination_that_is_gone_is_left_alone(jobs, warehouse):
    push_stock.send(99)
    assert jobs.drain() == 1
    assert warehouse.puts == []


def test_throttling_and_outages_are_retried(jobs, warehouse):
    warehouse.answers += [429, 503]
    push_stock.send(1)
    assert jobs.drain() == len(warehouse.puts) == 3


def test_a_refusal_fails_at_once(jobs, warehouse):
    warehouse.answers += [404]
    push_stock.send(1)
    jobs.drain(may_fail=True)

    (failed,) = jobs.failed
    assert (failed.attempts, failed.reason) == (1, "The warehouse answered 404.")


def test_a_missing_url_fails_at_once(jobs):
    push_stock.send(1)
    jobs.drain(may_fail=True)
    assert [(each.attempts, "no URL" in each.reason) for each in jobs.failed] == [(1, True)]


def test_the_nightly_task_covers_the_catalog(jobs):
    push_all_stock()
    assert [job.arguments["combination_id"] for job in jobs.sent(push_stock)] == [1, 2]
