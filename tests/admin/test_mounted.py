"""The back office in a host's app."""

import html
import io
import re

import pytest

import shop
from shop.admin.rights import ALL_GRANTS
from tests.support.jobs import SECRET, work
from tests.support.steered import charge

JOBS = "/admin/configuration/background-jobs"


class Visitor:
    def __init__(self, site):
        self.admin = shop.Admin(1, "root", is_super=True)
        site.configure(current_admin=lambda: self.admin)
        self.client = site.app.test_client()
        self.token = re.search(r'name="csrf_token" value="(.+?)"', self.get(JOBS).text)[1]

    def become(self, *rights, number=2):
        self.admin = shop.Admin(number, "staff", rights)

    def get(self, path, **options):
        return self.client.get(path, **options)

    def post(self, path, **form):
        return self.client.post(
            path, data={"csrf_token": self.token, **form}, follow_redirects=True
        )


@pytest.fixture
def visitor(site):
    return Visitor(site)


def upload(text, name="file.csv"):
    return io.BytesIO(text.encode()), name


def routes_of(site):
    rules = [
        rule
        for rule in site.app.url_map.iter_rules()
        if not rule.endpoint.endswith(("static", "unsubscribe"))
    ]
    assert len(rules) > 20
    paths = [re.sub("<.*?>", "1", re.sub("<any.*?>", "csv", rule.rule)) for rule in rules]
    methods = ["POST" if "POST" in rule.methods else "GET" for rule in rules]
    return zip(methods, paths, strict=True)


@pytest.mark.parametrize("admin", [None, shop.Admin(2, "nobody", ())])
def test_every_route_is_refused_without_rights(site, visitor, admin):
    visitor.admin = admin
    for method, path in routes_of(site):
        response = visitor.client.open(path, method=method, data={"csrf_token": visitor.token})
        assert response.status_code == 403, path


def test_without_current_admin_everything_is_denied(site):
    assert site.app.test_client().get(JOBS).status_code == 403


def test_every_change_needs_a_token_and_every_page_has_a_strict_policy(site, visitor):
    for method, path in routes_of(site):
        response = visitor.client.open(path, method=method)
        assert response.status_code in ((400,) if method == "POST" else (200, 303, 404)), path
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_rights_may_be_given_as_a_dict(visitor):
    visitor.admin = shop.Admin(2, "reader", {"background-jobs": ["view"]})
    assert visitor.get(JOBS).status_code == 200


def test_failed_jobs_are_escaped_searched_grouped_and_acted_on_once(sql_site, caplog):
    site, visitor = sql_site, Visitor(sql_site)
    caplog.set_level("INFO", "shop.admin")
    work.send_many((f"<i>{n}", "refuse", f"Order {n} met the outage.") for n in range(30))
    work.send("100%", "refuse", "Declined.")
    site.inject({"actor_name": "gone.actor", "args": [SECRET]})
    site.drain("--threads", "1")

    page = visitor.get(JOBS).text
    assert "&lt;i&gt;" in page and "<i>" not in page and SECRET not in page and "Older" in page
    assert "Replay" not in visitor.get(JOBS, query_string={"actor": "gone.actor"}).text
    assert visitor.get(JOBS, query_string={"search": "%"}).text.count("Work on") == 1
    grouped = visitor.get(JOBS, query_string={"group": 1, "search": "OUTAGE"}).text
    (cause,) = set(re.findall(r'name="group" value="(\w{32})"', grouped))

    assert "Jobs replayed: 30" in visitor.post(f"{JOBS}/failed/replay", group=cause).text
    assert "already replayed" in visitor.post(f"{JOBS}/failed/replay", group=cause).text
    left = [job["id"] for job in site.failed()]
    assert "Jobs deleted: 2" in visitor.post(f"{JOBS}/failed/delete", ids=left).text
    assert site.stats()["waiting"] == 30 and "'root' (id 1) replayed 30" in caplog.text


def test_a_failed_job_is_found_by_its_number_its_id_or_any_of_its_words(sql_site):
    visitor = Visitor(sql_site)
    sent = work.send("ORD-1042", "refuse", "Déjà expédiée.")
    sql_site.drain()
    work.send("other", "refuse", "Declined.")
    sql_site.drain()
    for search in ("ord-1042", "#1", sent.message_id, "expediee work", "DÉJÀ"):
        page = visitor.get(JOBS, query_string={"search": search}).text
        assert "Work on ORD-1042" in page and "Work on other" not in page, search


def test_a_number_that_is_no_status_does_not_split_a_cause(site, visitor):
    reasons = ["Order 399 is late.", "Order 450 is late.", "Order 512 is late."]
    work.send_many(("a", "refuse", each) for each in [*reasons, "HTTP 404.", "HTTP 503."])
    site.drain()
    page = visitor.get(JOBS, query_string={"group": 1}).text
    assert len(set(re.findall(r'name="group" value="(\w{32})"', page))) == 3


def test_a_long_list_of_jobs_has_pages_that_miss_none(site, visitor):
    work.send_many((f"job-{n}",) for n in range(120))
    seen, query = [], "?state=waiting"
    while query:
        page = visitor.get(f"{JOBS}/jobs{query}").text
        seen += re.findall(r"Work on (job-\d+)", page)
        query = (link := re.search(r'href="([^"]+)">Next', page)) and html.unescape(link[1])
    assert len(seen) == len(set(seen)) == 120


def test_a_batch_is_listed_and_cancelled(site, visitor):
    with shop.batch() as batch:
        work.send_many([("a",), ("b",)])
    action = re.search(
        r'action="([^"]*batch[^"]*cancel[^"]*)"', visitor.get(f"{JOBS}/batches").text
    )
    assert "You cancelled the batch" in visitor.post(action[1]).text
    assert shop.find_batch(batch.id).state == "cancelled"


def test_the_buttons_pause_a_queue_run_a_task_and_turn_a_module_off(site, visitor):
    visitor.post(f"{JOBS}/pause", queue="async", paused=1)
    assert site.stats()["paused"]
    assert "tick, and it succeeded" in visitor.post(f"{JOBS}/run-task", task="tick").text
    assert visitor.post(f"{JOBS}/run-task", task="nope").status_code == 400
    visitor.post("/admin/configuration/modules", module="shop.catalog", on=0)
    assert "No module that is on" in visitor.get("/admin/export").text


def test_a_transfer_belongs_to_its_owner_and_to_super_administrators(inline_site):
    visitor = Visitor(inline_site)
    root = visitor.admin
    visitor.become("import:update", "export:view")
    assert (
        "Refused"
        in visitor.post("/admin/import", kind="products", file=upload("ref,title\nA,a\nB,\n")).text
    )
    visitor.post("/admin/export", kind="products", format="json", archive="gzip")
    paths = ["import/job/1", "import/job/1/refused", "export/job/2", "export/job/2/download"]

    def statuses():
        return {visitor.get(f"/admin/{path}").status_code for path in paths}

    assert statuses() == {200}
    visitor.become(*ALL_GRANTS, number=3)
    assert statuses() == {403} and "file.csv" not in visitor.get(JOBS).text
    visitor.admin = root
    assert statuses() == {200}


def test_ten_valid_launches_in_ten_minutes_are_allowed(sql_site):
    visitor = Visitor(sql_site)
    sql_site.shop("import", "products", sql_site.file("seed.csv", "ref,title\nA,a\n"))
    assert visitor.post("/admin/export", kind="orders", **{"from": "never"}).status_code == 422
    assert visitor.post("/admin/import", kind="stock", file=upload("x", "a.exe")).status_code == 422
    assert {visitor.post("/admin/export", kind="stock").status_code for _ in range(10)} == {200}
    assert (
        visitor.post("/admin/import", kind="stock", file=upload("ref,stock\nA,1")).status_code
        == 429
    )


def test_a_preview_is_confirmed_once(inline_site):
    visitor = Visitor(inline_site)
    visitor.post("/admin/import", kind="products", preview=1, file=upload("ref,title\nA,a\n"))
    assert inline_site.sql("SELECT ref FROM shop_products") == []
    landings = {visitor.post("/admin/import/job/1/confirm").request.path for _ in range(2)}
    assert landings == {"/admin/import/job/2"}
    assert inline_site.sql("SELECT ref FROM shop_products") == [("A",)]


def test_a_modules_description_is_cleaned(visitor):
    html = '<b onclick="x">Bold</b><script>alert(1)</script><a href="javascript:x">link</a>'
    shop.transfers.exporter("described", columns=["a"], description=html)(lambda: None)
    page = visitor.get("/admin/export").text
    assert "<b>Bold</b>" in page and "alert(1)" not in page and "javascript:" not in page


def test_saved_mail_settings_are_used_and_their_password_is_never_shown(site, visitor, mailbox):
    host, port = mailbox.address.split(":")
    form = {"host": host, "port": port, "security": "none", "sender": "shop@example.com"}
    worker = site.ready_worker()
    visitor.post("/admin/configuration/mail", **form)
    worker.finish()
    assert (
        "250 Queued as 7"
        in visitor.post("/admin/configuration/mail/test", address="a@example.com").text
    )

    assert (
        "p@ss"
        not in visitor.post("/admin/configuration/mail", **form, username="u", password="p@ss").text
    )
    assert visitor.post("/admin/configuration/mail", **form, username="u").status_code == 200
    assert "p%40ss" in shop.setting("MAILER_DSN")
    assert (
        visitor.post("/admin/configuration/mail", **form | {"port": "1"}, username="u").status_code
        == 422
    )


def test_the_browser_chooses_the_language(visitor):
    assert "Travaux en échec" in visitor.get(JOBS, headers={"Accept-Language": "fr-FR"}).text


def test_a_replay_of_many_takes_handled_jobs_only_with_its_box_ticked(site, visitor):
    ids = [charge.send(order, "raise").message_id for order in range(3)]
    site.drain()
    for page in (JOBS, f"{JOBS}/job/{ids[0]}"):
        assert "already handled, perhaps by a refund" in visitor.get(page).text
    assert 'name="include_handled"' in visitor.get(JOBS).text

    assert "already handled: 3" in visitor.post(f"{JOBS}/failed/replay", ids=[1, 2, 3]).text
    assert "Jobs replayed: 1" in visitor.post(f"{JOBS}/failed/replay", one=1).text
    told = visitor.post(f"{JOBS}/failed/replay", ids=[2, 3], include_handled=1).text
    assert "Jobs replayed: 2" in told


def test_a_batch_shows_its_name_its_actors_and_that_its_then_has_failed(site, visitor):
    with shop.batch(then=work.message("report", "refuse"), name="<Spring> prices") as batch:
        job_id = charge.send_with_options(args=(1, "fine"), priority="low").message_id
    site.drain()
    page = visitor.get(f"{JOBS}/batches").text
    assert "&lt;Spring&gt; prices" in page and "steered.charge" in page
    assert "Its last step failed" in page and "badge good" not in page
    assert shop.find_batch(batch.id).name == "<Spring> prices"
    page = visitor.get(f"{JOBS}/job/{job_id}").text
    assert "Low" in page and "Ended at" in page
