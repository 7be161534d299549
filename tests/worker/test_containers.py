import signal
import socket
import sys

import httpx
import psutil
import pytest

from tests.support.jobs import limited, work
from tests.support.servers import free_port
from tests.support.site import Process, wait_until


def status_at(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code
    except httpx.TransportError:
        return None


def test_a_failed_job_is_healthy_and_a_blocked_one_is_not(site):
    work.send_many([("a", "refuse"), ("b", "wait", "go-on")])
    site.worker("--health-port", str(port := free_port()))
    wait_until(lambda: site.failed() and len(site.keys()) == 2)
    assert status_at(port) == 200
    limited.send("c", "block")
    wait_until(lambda: status_at(port) == 503)


def test_a_worker_with_a_health_port_waits_for_a_database_that_is_down(site):
    down = f"postgresql://nobody@127.0.0.1:{free_port()}/shop"
    worker = site.worker("--health-port", str(port := free_port()), DATABASE_URL=down)
    wait_until(lambda: "Waiting for the database" in worker.log)
    assert status_at(port) == 200
    worker.stop()


def test_workers_that_cannot_start_are_not_healthy(site):
    site.worker("--processes", "1", "--health-port", str(port := free_port()), SHOP_MODULES="gone")
    wait_until(lambda: status_at(port) == 503)


def test_a_port_that_is_taken_is_named(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        log = site.worker("--health-port", str(taken.getsockname()[1])).finish(1)
    assert "Choose another" in log and "Traceback" not in log


@pytest.mark.skipif(sys.platform != "linux", reason="needs a Linux subreaper")
def test_the_init_of_a_container_reaps_orphans_and_passes_a_stop_on(site):
    site.declare("""
        @shop.actor
        def leave_an_orphan():
            note("start", int(os.popen("sleep 0.2 >/dev/null & echo $!").read()))
    """)
    site.send("host.leave_an_orphan")
    # A subreaper inherits orphans as process 1 does, and needs no privilege.
    code = """if True:
        import ctypes, sys, shop.cli, shop.worker.process.init
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
        shop.worker.process.init.leave_an_init_behind()
        shop.cli.main()"""
    init = site.python("-c", code, "consume")
    (orphan,) = site.wait_for(1)
    wait_until(lambda: not psutil.pid_exists(orphan["key"]))
    assert "Stopped: SIGTERM" in init.stop()


def test_a_worker_restarts_on_a_change_under_watchfiles(site):
    code = "@shop.actor\ndef version(): note('start', {})"
    site.declare(code.format(1))
    command = [sys.executable, "-m", "watchfiles", "--filter", "python", "--sigint-timeout", "30"]
    command += [f"{sys.executable} -m shop consume", "."]
    site.processes.append(watcher := Process(command, site.folder, site.environment()))
    site.send("host.version")
    site.wait_for(1)
    site.declare(code.format(22))
    wait_until(lambda: watcher.log.count("Worker started") == 2)
    site.send("host.version")
    site.wait_for(2)
    watcher.send_signal(signal.SIGINT)
    assert site.keys() == [1, 22] and "Stopped: SIGTERM" in watcher.log
