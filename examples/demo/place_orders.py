"""What a checkout does: each order and its confirmation mail, in one transaction."""

import csv
from decimal import Decimal
from pathlib import Path

import shop
from shop.catalog import Customer, Order

with Path(__file__).with_name("orders.csv").open(encoding="utf-8") as file:
    for line in csv.DictReader(file):
        with shop.transaction() as session:
            customer = Customer(email=line["email"], name=line["name"], locale=line["locale"])
            order = Order(
                ref=line["ref"], customer=customer, total=Decimal(line["total"]), currency="EUR"
            )
            session.add(order)
            message = shop.mail.compose(
                "mail/confirmation",
                (customer.name, customer.email),
                {"order": order},
                locale=customer.locale,
            )
            shop.mail.send(message, order_ref=order.ref, code="order_confirmation")
        print(f"Placed the order {order.ref}.")
