from flask import render_template

import shop
from host_shop.models import Order, db


@shop.actor(describe="Write the invoice of order {order_id}")
def write_invoice(order_id: int) -> None:
    order = db.session.get(Order, order_id)
    if order is None or order.invoice is not None:
        return
    order.invoice = render_template("invoice.txt", order=order)
    db.session.commit()
