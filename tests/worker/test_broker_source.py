import signal

import pytest

from tests.support.site import wait_until

FREEZES_BEFORE_A_STEP = """
import signal
from shop.worker.broker_source import BrokerSource

has_started = []

@shop.actor(actor_name="host.job")
def job():
    if os.getenv("STEP"):
        has_started.append(True)
        wait_for_file("go-on")
        raise shop.UnrecoverableError
    note("end", "rival")

if name := os.getenv("STEP"):
    step = getattr(BrokerSource, name)

    def freeze_once(source):
        if source._held and not Path("frozen").exists():
            while not has_started:
                time.sleep(0.01)
            Path("frozen").touch()
            signal.raise_signal(signal.SIGSTOP)
        step(source)

    setattr(BrokerSource, name, freeze_once)
"""


@pytest.mark.parametrize("step", ["_acknowledge", "_move_to_table", "_take"])
def test_a_worker_that_thaws_does_not_bring_back_a_job_that_another_has_done(broker_site, step):
    site = broker_site
    site.declare(FREEZES_BEFORE_A_STEP)
    site.send("host.job")
    frozen = site.worker(STEP=step)
    wait_until((site.folder / "frozen").exists)
    rival = site.worker()
    site.wait_for(1, "end")
    rival.stop()

    frozen.send_signal(signal.SIGCONT)
    site.file("go-on", "")

    assert "lost its lease" in frozen.stop()
    site.drain()
    assert site.failed() == [] and site.keys("end") == ["rival"]
