"""Every route against every right. A new route fails here until it is in the table."""

import re

import pytest

from shop.admin.host_routes import SECOND_PREFIX
from shop.admin.rights import ALL_GRANTS
from tests.admin.test_mounted import Visitor

JOBS = "/configuration/background-jobs"
# For each resource and the rights on it that each suffice, its routes.
TABLE = {
    ("background-jobs", "view"): f"""
        GET {JOBS}, GET {JOBS}/jobs, GET {JOBS}/job/1, GET {JOBS}/batches, GET {JOBS}/actors,
        GET {JOBS}/workers""",
    ("background-jobs", "update"): f"""
        POST {JOBS}/pause, POST {JOBS}/run-task, POST {JOBS}/failed/replay,
        POST {JOBS}/job/1/replay, POST {JOBS}/job/1/run-now""",
    ("background-jobs", "update delete"): f"POST {JOBS}/job/1/cancel, POST {JOBS}/batches/1/cancel",
    ("background-jobs", "delete"): f"POST {JOBS}/failed/delete",
    ("export", "view"): "GET /export, POST /export, GET /export/job/1, GET /export/job/1/download",
    ("import", "view update"): """
        GET /import, GET /import/template/1.csv, GET /import/job/1, GET /import/job/1/refused""",
    ("import", "update"): """
        POST /import, GET /import/job/1/matching, POST /import/job/1/confirm,
        POST /import/layouts/1/forget""",
    ("mailing", "view"): "GET /mailings",
    ("mailing", "view update"): "GET /mailings/1",
    ("mailing", "view update delete"): "GET /mailings/people, POST /mailings/people",
    ("mailing", "update"): """
        GET /mailings/new, POST /mailings/new, POST /mailings/people/suppress,
        POST /mailings/1/resume""",
    ("mailing", "update delete"): "POST /mailings/1/cancel",
    ("mailing", "delete"): "POST /mailings/people/forget",
    ("settings", "view"): "GET /configuration/mail, GET /configuration/modules",
    ("settings", "update"): """
        POST /configuration/mail, POST /configuration/mail/test, POST /configuration/modules""",
}
ALLOWED = {"GET /": set(ALL_GRANTS)} | {
    route.strip(): {f"{resource}:{right}" for right in rights.split()}
    for (resource, rights), routes in TABLE.items()
    for route in routes.split(",")
}


@pytest.fixture
def visitor(site):
    return Visitor(site)


def test_every_route_is_in_the_table(site, visitor):
    routes = {
        f"{method} {re.sub('<.*?>', '1', re.sub('<any.*?>', 'csv', rule.rule))}"
        for rule in site.app.url_map.iter_rules()
        if rule.endpoint.startswith("shop_admin.") and not rule.endpoint.endswith("static")
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    assert {re.sub(f" /admin({SECOND_PREFIX})?", " ", each) for each in routes} == set(ALLOWED)


@pytest.mark.parametrize("prefix", ["/admin", f"/admin{SECOND_PREFIX}"])
def test_a_route_opens_to_its_own_rights_and_to_no_other(visitor, prefix):
    opened = {route: set() for route in ALLOWED}
    for grant in ALL_GRANTS:
        visitor.become(grant)
        for route in ALLOWED:
            method, path = route.split()
            # With no token, a change that is let in gets no further than its 400.
            if visitor.client.open(prefix + path, method=method).status_code != 403:
                opened[route].add(grant)
    assert opened == ALLOWED


@pytest.mark.parametrize(("right", "status"), [("view", 403), ("update", 403), ("delete", 200)])
def test_the_plan_for_forgetting_a_person_needs_the_right_to_do_it(visitor, right, status):
    visitor.become(f"mailing:{right}")
    assert (
        visitor.post("/admin/mailings/people", address="ann@example.com", plan=1).status_code
        == status
    )
