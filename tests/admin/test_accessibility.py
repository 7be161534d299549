"""axe-core, on every page of a shop that has a bad day."""

from axe_playwright_python.sync_playwright import Axe

import shop
from tests.admin.browsing import JOBS, fail_jobs, log_in, press, preview_import, serve
from tests.support.jobs import work


def serious_faults(page):
    found = []
    for scheme, rules in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
        page.emulate_media(color_scheme=scheme)
        result = Axe().run(page, options={"resultTypes": ["violations"], **rules}).response
        found += [
            (page.url, scheme, each["id"], each["nodes"][0]["html"])
            for each in result["violations"]
            if each["impact"] in ("serious", "critical")
        ]
    return found


def test_no_page_has_a_serious_fault_in_light_or_dark(office, open_page):
    with shop.batch(then=work.message("then", "refuse"), name="Spring prices"):
        work.send("a")
    template = office.file("news.txt", "Hello")
    people = office.file("list.csv", "email\na@example.com\nnobody\n")
    office.shop("mailing", "send", people, "--subject", "News", "--template", template)
    fail_jobs(office, "b", "c")
    waiting = work.send("d").message_id
    office.shop("pause", "async")

    page = open_page(serve(office))
    # A hidden page is not refreshed, and so stays as it was while it is checked.
    page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
    page.goto("/")
    faults = serious_faults(page)
    log_in(page)
    page.get_by_label("Select all").check()
    press(page, "Replay the selection")
    page.wait_for_url("**replayed=*")
    faults += serious_faults(page)
    preview_import(office, page, "ref,title\nA,Bowl\nB,\n")
    page.wait_for_url("**/import/job/1*")
    office.shop("resume", "async")
    office.drain()
    of_jobs = (
        "?group=1",
        "/jobs?search=prices",
        "/jobs?state=failed&queue=async",
        f"/job/{waiting}",
        "/batches",
        "/actors",
        "/workers",
    )
    others = (
        "import",
        "import/job/1",
        "import/job/1/matching",
        "export",
        "mailings",
        "mailings/1",
        "mailings/new",
        "mailings/people",
        "configuration/mail",
        "configuration/modules",
        "export/job/9",
    )
    for path in (*(JOBS + each for each in of_jobs), *(f"/admin/{each}" for each in others)):
        assert page.goto(path).status == (404 if path.endswith("/9") else 200), path
        faults += serious_faults(page)
    assert faults == []


def test_the_check_can_fail(open_page):
    (page := open_page("http://127.0.0.1")).set_content("<button></button>")
    assert "button-name" in [each[2] for each in serious_faults(page)]
