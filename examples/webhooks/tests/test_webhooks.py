import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from flask import Flask
from standardwebhooks import Webhook
from webhooks.jobs import deliver, publish, subscribe

import shop


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, body, dict(self.headers)))
        self.send_response(self.server.answers.get(self.path, 204))
        self.send_header("Retry-After", "3600")
        self.end_headers()

    def log_message(self, *_):
        pass


class Partners(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.posts, self.answers = [], {}

    def add(self, path, may_be_private=True):
        return subscribe(f"http://127.0.0.1:{self.server_port}{path}", may_be_private)

    def orders_at(self, wanted):
        return [json.loads(body)["data"]["id"] for path, body, _ in self.posts if path == wanted]


@pytest.fixture
def partners(tmp_path):
    app = Flask(__name__)
    app.config.update(DATABASE_URL=f"sqlite:///{tmp_path}/shop.db", SHOP_DATA_DIR=str(tmp_path))
    shop.Shop(app, modules=["webhooks"])
    with app.app_context(), Partners() as server:
        shop.testing.migrate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def publish_orders(*numbers):
    for number in numbers:
        publish("order.paid", {"id": number})


def test_an_event_is_signed_and_keeps_its_id_when_it_is_sent_again(jobs, partners):
    secret = partners.add("/a").secret
    publish_orders(1)
    jobs.drain(twice=True)

    (_, body, headers), (_, _, again) = partners.posts
    assert Webhook(secret).verify(body, headers)["type"] == "order.paid"
    assert headers["webhook-id"] == again["webhook-id"]


def test_an_endpoint_that_is_down_is_held_alone_and_then_gets_all_in_order(jobs, partners):
    partners.add("/down"), partners.add("/up")
    partners.answers["/down"] = 503
    publish_orders(1, 2, 3)
    jobs.drain(within=timedelta(minutes=90))
    assert (partners.orders_at("/down"), partners.orders_at("/up")) == ([1, 1], [1, 2, 3])

    partners.answers.clear()
    jobs.drain()
    assert partners.orders_at("/down") == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("status", [500, 503])
def test_an_event_is_tried_for_three_days_and_then_holds_its_place(jobs, partners, status):
    partners.add("/a")
    partners.answers["/a"] = status
    publish_orders(1, 2)
    jobs.drain(within=timedelta(hours=71))
    jobs.drain(within=timedelta(hours=7), may_fail=True)
    assert len(jobs.failed) == 1 and set(partners.orders_at("/a")) == {1}


def test_a_410_turns_the_endpoint_off(jobs, partners):
    partners.add("/a")
    partners.answers["/a"] = 410
    publish_orders(1, 2)
    jobs.drain()
    publish_orders(3)
    assert partners.orders_at("/a") == [1] and len(jobs.sent(deliver)) == 2


def test_a_private_address_is_refused_unless_it_is_allowed(jobs, partners):
    partners.add("/a", may_be_private=False)
    publish_orders(1)
    assert jobs.drain(may_fail=True) == 1
    assert "private address" in jobs.failed[0].reason and partners.posts == []
