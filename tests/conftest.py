import gc
import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from shop.host import modules, runtime, sessions
from tests.support import mocks, servers
from tests.support.shortcuts import compile_each_route_once, parse_each_file_once
from tests.support.site import SETTINGS, Site, open_site
from tests.support.templates import drop_templates

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
Site.forks_workers = True
if "?" not in servers.URLS["mysql"]:
    # PyMySQL would read the system's certificates for each of thousands of connections.
    servers.URLS["mysql"] += "?ssl_disabled=true"
compile_each_route_once()
parse_each_file_once()
# Collecting the example's tests imports it, and its listener would count as every host's own.
modules._known.update(("stock_sync", "webhooks"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.getenv("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _no_settings_from_outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        if not name.startswith("SHOP_TEST_"):
            monkeypatch.delenv(name)
    runtime.hosted.clear()
    runtime.forget_shops()


@pytest.fixture
def make_site(tmp_path):
    def make(backend, database=None, **settings):
        for name in {backend, database} - {None, "none"}:
            if not servers.is_running(name):
                pytest.skip(f"no {name} server at {servers.address_of(servers.URLS[name])}")
        return sites.enter_context(open_site(tmp_path, backend, database, **settings))

    with ExitStack() as sites:
        yield make


@pytest.fixture(params=servers.BACKENDS)
def any_site(request, make_site):
    return make_site(request.param)


@pytest.fixture(params=servers.DATABASES)
def sql_site(request, make_site):
    return make_site(request.param)


@pytest.fixture(params=servers.BROKERS)
def broker_site(request, make_site):
    return make_site(request.param)


@pytest.fixture
def site(make_site):
    return make_site("sqlite")


@pytest.fixture
def inline_site(make_site):
    return make_site("none")


@pytest.fixture
def own_redis(site):
    return (
        site.own_redis if shutil.which("redis-server") else pytest.skip("no redis-server program")
    )


@pytest.fixture
def mailbox():
    with mocks.smtp_server() as server:
        yield server


@pytest.fixture
def web():
    with mocks.http_server() as server:
        yield server


def pytest_sessionfinish():
    # The processes of pytest-xdist may end without calling `atexit`.
    drop_templates()


def pytest_collection_finish():
    """Each full collection would walk all that the tests have imported."""
    sessions.find_scoped_sessions()
    gc.freeze()
    gc.set_threshold(10_000)
