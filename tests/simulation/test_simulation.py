import logging

import pytest

from shop.limits import merging
from tests.simulation.guarantees import Broken
from tests.simulation.host import KEYS, Options
from tests.simulation.machine import Shop
from tests.simulation.running import simulate
from tests.simulation.seam import open_system
from tests.support import servers

SEQUENCES = {"sqlite": 20, "postgresql": 6, "mysql": 6}


@pytest.fixture
def system(request, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "shop")
    if not servers.is_running(request.param):
        pytest.skip(f"no {request.param} server")
    with (
        servers.scratch_database(request.param, tmp_path) as url,
        open_system(url, tmp_path) as opened,
    ):
        yield opened


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("system", "sequences"), SEQUENCES.items(), indirect=["system"])
def test_the_guarantees_hold_in_drawn_sequences(system, sequences):
    assert len(simulate(system, 1, sequences)) >= sequences


@pytest.mark.timeout(900)
@pytest.mark.parametrize("system", ["sqlite"], indirect=True)
def test_the_simulation_fails_when_a_guarantee_is_removed(system, monkeypatch):
    monkeypatch.setattr(merging, "_stand_ins", lambda *_: {})
    with pytest.raises(Broken, match="Guarantee 7"):
        simulate(system, 1, 200, shrink=False)


@pytest.mark.parametrize("system", ["sqlite"], indirect=True)
def test_a_worker_that_lost_its_job_cannot_close_that_jobs_batch(system):
    shop = Shop(system)
    shop.open_the_shop(options=(Options(), Options()), has_both=True, jobs=[(0, KEYS[0], "finish")])
    shop.take(worker=0, lane=0, room=1)
    shop.checkpoint(index=0, child=None, batch="open", how="commit")
    shop.lose_a_worker(index=0, how="stall", for_long=True)
    shop.end(index=0, how="finish", lingers=False)
    assert list(system.view().batches.values()) == ["open"]


@pytest.mark.parametrize("system", ["sqlite"], indirect=True)
def test_a_handler_that_was_asked_to_stop_is_cancelled_after_its_workers_crash(system, monkeypatch):
    monkeypatch.setattr("tests.simulation.machine.note", print)
    shop = Shop(system)
    options = (Options(on_failure=True), Options())
    shop.open_the_shop(options=options, has_both=True, jobs=[(0, KEYS[0], "finish")])
    shop.work(worker=0, lane=0, pages=0, how="fatal", again=False)
    (run,) = shop._take(shop.workers[0], lane=0, room=1)
    shop.cancel(index=1, send_again=False)
    shop.lose_a_worker(index=0, how="crash", for_long=False)
    shop.drain()
    assert run.job.state == "cancelled"
