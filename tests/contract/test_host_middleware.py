from tests.support.site import wait_until

HOST = """
import dramatiq, flask

class CarryTenant(dramatiq.Middleware):
    def before_enqueue(self, broker, message, delay):
        message.options["tenant"] = "north"

    def before_process_message(self, broker, message):
        flask.g.tenant = message.options["tenant"]

    def after_process_message(self, broker, message, *, result=None, exception=None):
        note("processed", [message.message_id, type(exception).__name__])

    def before_worker_boot(self, broker, worker):
        note("worker", "boot")

    def after_worker_shutdown(self, broker, worker):
        note("worker", "shutdown")

app = flask.Flask("host")
shop.Shop(app, middleware=[CarryTenant()])

@shop.actor
def tell_support():
    note("told", flask.g.tenant)

@shop.actor(retry_delays=[], on_failure=tell_support)
def doomed():
    raise ConnectionError

@shop.actor(retry_delays=[0])
def invoice():
    note("start", [flask.g.tenant, shop.current_job().id, shop.current_job().attempt])
    if not Path("mended").exists():
        raise ConnectionError
"""


def test_the_id_and_a_middlewares_options_last_through_a_retry_and_a_replay(site):
    site.declare(HOST, SHOP_APP="host")
    job_id = site.run("print(invoice.send().message_id)").strip()
    worker = site.worker("-v")
    wait_until(site.failed)
    site.file("mended", "")
    site.command("failed", "replay", "--all", "--force").finish()
    site.wait_for(3, "processed")
    log = worker.stop()

    assert site.keys() == [["north", job_id, attempt] for attempt in (1, 2, 1)]
    assert site.keys("processed") == [[job_id, "ConnectionError"]] * 2 + [[job_id, "NoneType"]]
    assert site.keys("worker") == ["boot", "shutdown"]
    assert [job_id in line for line in log.splitlines() if "host.invoice" in line] == [True] * 3


def test_an_on_failure_job_inherits_the_options(site):
    site.declare(HOST, SHOP_APP="host")
    site.send("host.doomed", tenant="south")
    site.drain()
    assert site.keys("told") == ["south"]
