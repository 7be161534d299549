"""An existing Flask shop, with its own models, that has adopted shop-jobs."""

import os
from collections.abc import Mapping
from typing import Any

from flask import Flask, request

import shop
from host_shop.jobs import write_invoice
from host_shop.models import Order, db


def create_app(config: Mapping[str, Any] | None = None) -> Flask:
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("HOST_DATABASE_URL", "sqlite:///host.db")
    app.config.update(config or {})
    db.init_app(app)
    shop.Shop(app, engine=db, modules=["host_shop.jobs"])

    @app.post("/orders")
    def place_order() -> tuple[dict[str, int], int]:
        order = Order(email=request.form["email"])
        db.session.add(order)
        db.session.flush()
        write_invoice.using(db.session).send(order.id)
        db.session.commit()
        return {"id": order.id}, 201

    @app.get("/orders/<int:order_id>")
    def show_order(order_id: int) -> dict[str, str | None]:
        return {"invoice": db.get_or_404(Order, order_id).invoice}

    @app.cli.command("create-tables")
    def create_tables() -> None:
        db.create_all()

    return app
