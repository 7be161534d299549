from sqlalchemy import select

import shop
from shop.catalog import Combination, StockChanged
from stock_sync.models import PushedStock, PushLog
from stock_sync.warehouse import put_quantity


@shop.listen(StockChanged)
def on_stock_changed(event: StockChanged) -> None:
    push_stock.send(event.combination_id)


# One at a time, so that an older quantity cannot overtake a newer one on its way there.
@shop.actor(
    queue_name="stock_sync",
    describe="Push the stock of combination {combination_id}",
    unique=True,
    rate_limit="10/second",
    concurrency=1,
)
def push_stock(combination_id: int) -> None:
    with shop.transaction() as session:
        combination = session.get(Combination, combination_id)
        pushed = session.get(PushedStock, combination_id)
    if combination is None or (pushed and pushed.quantity == combination.stock):
        return
    # Between the two transactions, so that no lock is held while the warehouse answers.
    put_quantity(combination.ref, combination.stock)
    with shop.transaction() as session:
        session.merge(PushedStock(combination_id=combination_id, quantity=combination.stock))
        session.add(PushLog(combination_id=combination_id, quantity=combination.stock))


@shop.recurring("0 2 * * *", name="stock-sync")
def push_all_stock() -> None:
    last_id = 0
    while True:
        with shop.transaction() as session:
            page = select(Combination.id).where(Combination.id > last_id).order_by(Combination.id)
            ids = session.scalars(page.limit(5000)).all()
            push_stock.send_many((each,) for each in ids)
        if not ids:
            return
        last_id = ids[-1]
