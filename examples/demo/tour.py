"""`make demo`: order mails, a killed job and an import, through the SQL queue and real workers."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mail_catcher
from demo_shop import DemoShop

ORDERS = 5


def chapter(title: str) -> None:
    print(f"\n\n== {title}", flush=True)


def main() -> None:
    server = mail_catcher.start(mail_catcher.free_port())
    with TemporaryDirectory(prefix="shop-demo-") as folder:
        shop = DemoShop(Path(folder), server.port)
        chapter("Hundreds of thumbnails are waiting when each order queues its confirmation")
        shop.run("migrate")
        shop.evaluate("thumbnails.make_all()")
        shop.place_orders()

        chapter("Mail has a high priority, so a worker takes it first, and the thumbnails wait")
        shop.run(f"consume --limit {ORDERS} --time-limit 60")
        shop.run("stats")

        chapter("The server has deferred one mail, which is retried, and refused another")
        shop.run("consume --until-empty --quiet")
        shop.run("failed show")

        chapter("The mailbox has room again, so the failed job is replayed")
        shop.run("failed replay --all --force")
        shop.run("consume --until-empty --quiet")
        shop.run("stats")

        chapter("A worker is killed in the middle of a long job")
        job_id = shop.evaluate("search_index.rebuild.send().message_id")
        shop.kill_a_worker_at("page 4")

        chapter("When its lease has run out, another worker resumes the job from its checkpoint")
        shop.run("consume --limit 1 --time-limit 60")

        chapter("The job is found again by its id")
        shop.run(f"jobs show {job_id} -vv")

        chapter("A worker imports a supplier's messy stock file")
        shop.run("import products products.csv")
        shop.run("import stock supplier-stock.csv --background")
        shop.run("consume async_heavy --until-empty --quiet")
        shop.run("transfer show 2")

        chapter("A price list with unknown headers is asked about once, and then remembered")
        shop.run("import prices supplier-prices.csv", may_fail=True)
        shop.run("import prices supplier-prices.csv --column ref=Artikel --column price=Preis")
        shop.run("import prices supplier-prices.csv")
        shop.run("export products --output -")
        shop.run("doctor")
    server.stop()
    delivered = server.handler.delivered
    print(f"\nThe server received {len(delivered)} mails, for {ORDERS} orders.")
    sys.exit(0 if len(delivered) == len(set(delivered)) == ORDERS else 1)


if __name__ == "__main__":
    main()
