import signal

from tests.support.jobs import work
from tests.support.proxy import Proxy
from tests.support.servers import BROKERS
from tests.support.site import wait_until


def test_a_killed_workers_jobs_come_back_on_a_quiet_queue(site):
    work.send_many((str(number), "wait", "go-on") for number in range(3))
    doomed = site.worker()
    site.wait_for(3)
    doomed.kill()
    doomed.wait()
    site.file("go-on", "")

    survivor = site.worker()
    site.wait_for(3, "end")
    survivor.stop()

    assert sorted(site.keys("end")) == ["0", "1", "2"]
    assert site.failed() == []


def test_a_job_that_kills_its_worker_fails_and_its_neighbours_are_spared(site):
    work.send_many([("before", "sleep", 0.3), ("killer", "die"), ("after", "sleep", 0.3)])
    workers = [site.worker()]

    def keep_one_alive():
        if workers[-1].poll() is not None:
            workers.append(site.worker())
        return site.failed() and len(site.keys("end")) == 2

    wait_until(keep_one_alive, 120)
    workers[-1].stop()

    (failed,) = site.failed()
    assert failed["description"] == "Work on killer" and "killed its worker" in failed["reason"]
    assert site.keys().count("killer") == 3


def test_a_worker_that_lost_its_lease_leaves_the_job_to_its_rival(site):
    work.send("contested", "wait", "go-on")
    frozen = site.worker()
    site.wait_for(1)
    site.freeze(frozen)
    rival = site.worker()
    site.wait_for(2)
    site.file("go-on", "")
    site.wait_for(1, "end")
    rival.stop()
    frozen.send_signal(signal.SIGCONT)
    site.wait_for(2, "end")

    assert "lost its" in frozen.stop()
    site.drain()
    assert len(site.keys()) == 2 and site.failed() == []


def test_an_outage_costs_a_pause_and_no_job(site):
    variable = "MESSENGER_TRANSPORT_DSN" if site.backend in BROKERS else "DATABASE_URL"
    keys = {str(number) for number in range(200)}
    work.send_many((key, "sleep", 0.05) for key in keys)
    if site.backend == "sqlite":
        worker = site.worker()
        site.wait_for(20)
        with site.runtime.database.write():
            wait_until(lambda: "Waiting for" in worker.log)
        wait_until(lambda: set(site.keys("end")) == keys)
        worker.stop()
    else:
        with Proxy(site.settings[variable]) as proxy:
            worker = site.worker(**{variable: proxy.url})
            site.wait_for(20)
            proxy.down()
            wait_until(lambda: "Waiting for" in worker.log)
            proxy.up()
            site.wait_for(100)
            proxy.cut()
            wait_until(lambda: set(site.keys("end")) == keys)
            worker.stop()

    assert site.failed() == []
