"""The changelog's steps, on a shop of 0.2.0 that is at work."""

import shop
from shop.mail import find_mailing
from shop.transfers import find_transfer
from tests.actors.transfers.helpers import stocks
from tests.support.site import wait_until

HOST = """
from datetime import timedelta
from email.message import EmailMessage

@shop.actor(keep=timedelta(days=1))
def step(name: str):
    if name == "failed" and not Path("mended").exists():
        raise shop.UnrecoverableError
    note("end", name)
    return name

@shop.actor
def long():
    job = shop.current_job()
    note("resumed", job.cursor)
    while not Path("mended").exists():
        job.checkpoint("half")
        time.sleep(0.05)
    note("end", "long")

def mail(address):
    message = EmailMessage()
    message["To"], message["Subject"] = address, "Your order"
    shop.mail.send(message)
"""
AT_WORK = """
from host import *
long.send()
step.send("failed")
print(step.send("kept").message_id)
with shop.batch(then=step.message("then")):
    step.send("in the batch")
    step.send_with_options(args=("delayed",), delay=10**8)
shop.mail.start_mailing(["a@example.com", "b@example.com"], subject="News", text="Hello")
shop.transfers.start_import("products", "products.csv")
shop.transfers.start_export("products", "products.json")
"""


def test_the_old_release_goes_on_after_the_migration_and_the_new_finishes_its_work(
    site, mailbox, second_release
):
    def old(*arguments):
        return site.python_without_shop(*arguments, PYTHONPATH=str(second_release))

    assert str(second_release) in old("-c", "import shop; print(shop.__file__)").finish()
    site.declare(HOST, SHOP_MODULES="shop.catalog,host")
    site.file("products.csv", "ref,title,stock\nBOWL,Glazed bowl,3\n")
    old("-m", "shop", "migrate").finish()
    kept = old("-c", AT_WORK).finish().split()[0]
    old_worker = site.python("-m", "shop", "consume", "async", PYTHONPATH=str(second_release))
    site.wait_for(2, "end")

    site.shop("migrate")
    old("-c", "from host import *; step.send('between'); mail('c@example.com')").finish()
    wait_until(lambda: "between" in site.keys("end") and mailbox.recipients)
    site.shop("stop-workers")
    assert "Traceback" not in old_worker.finish()

    site.file("mended", "")
    site.command("failed", "replay", "--all", "--force").finish()
    site.shop("jobs", "run-now", "--all", "--force")
    site.drain()
    assert sorted(site.keys("end")) == [
        "between",
        "delayed",
        "failed",
        "in the batch",
        "kept",
        "long",
        "then",
    ]
    assert site.keys("resumed") == [None, "half"] and shop.find_job(kept).result == "kept"
    assert sorted(mailbox.recipients) == [f"{each}@example.com" for each in "abc"]
    assert find_mailing(1).sent == 2 and stocks() == {"BOWL": 3}
    assert "Glazed bowl" in find_transfer(2).file.read_text() and site.failed() == []
