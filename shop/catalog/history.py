"""An order's history gets a line for each of its mails that has left."""

import logging

from sqlalchemy import select

import shop
from shop.catalog.models import Order, OrderHistory
from shop.mail import MailSent

log = logging.getLogger("shop.catalog")


@shop.listen(MailSent)
def note_mail(event: MailSent) -> None:
    if not (event.order_ref and event.code):
        return
    with shop.transaction() as session:
        order_id = session.scalar(select(Order.id).filter_by(ref=event.order_ref))
        if order_id is None:
            log.debug("Mail %s is about an order that the catalog does not have.", event.mail_id)
            return
        session.add(
            OrderHistory(order_id=order_id, event="email_sent", code=event.code, actor=event.by)
        )
