"""A backlog for the tour's mails to overtake."""

import shop

COUNT = 300


@shop.actor(describe="Make the thumbnail of product {product_id}")
def make_thumbnail(product_id: int) -> None:
    pass


def make_all() -> int:
    return make_thumbnail.send_many((each,) for each in range(COUNT))
