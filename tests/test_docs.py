import re
import shutil

import pytest

from tests.support.site import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def python_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def run_the_code_of(page, site):
    names = [site.file(re.match(r"# (\w+\.py)\n", code)[1], code).name for code in python_of(page)]
    if names[-1].startswith("test_"):
        return site.python_without_shop("-m", "pytest", names[-1]).finish()
    site.warm_python("-c", f"import {', '.join(name[:-3] for name in names)}").finish()


@pytest.mark.parametrize("page", sorted(filter(python_of, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(inline_site, page):
    run_the_code_of(page, inline_site)


def test_the_documented_import_and_export_work(inline_site):
    site = inline_site
    site.file("redirects.py", python_of(ROOT / "docs/transfers.md")[0])
    site.file("old.csv", "Old URL;Target\n/a;https://shop.example/b\n/c;nowhere\n")
    site.sql("CREATE TABLE redirects (source TEXT PRIMARY KEY, target TEXT)")

    def shop(*arguments):
        return site.command(*arguments, SHOP_MODULES="redirects").finish()

    assert "Imported 1, refused 1" in shop("import", "redirects", "old.csv")
    assert "/a,https://shop.example/b" in shop("export", "redirects", "--output", "-")


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_link_leads_to_a_file_and_its_heading():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text())
    ]
    assert links and [link for page, link in links if not leads_somewhere(page, link)] == []


@pytest.mark.timeout(300)
def test_the_demo_delivers_every_order_once_and_resumes_a_killed_job(site):
    shown = site.python(str(ROOT / "examples/demo/tour.py")).finish(seconds=280)
    assert re.search(r"^async .* 30[01] ", shown, re.MULTILINE), "The thumbnails did not wait."
    assert "with the answers of layout 1" in shown
    assert "received 5 mails, for 5 orders" in shown
    assert re.search("This run began at page [5-8]", shown)


def test_the_wheel_holds_every_file_and_works_outside_the_checkout(site):
    source, installed = site.folder / "source", site.folder / "installed"
    for name in ("shop", "migrations"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        path.relative_to(source).as_posix().removeprefix("shop/") for path in source.rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md", "LICENSE", "shop_jobs_alembic.py"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-build-isolation", "--no-compile", "--no-index"]
    site.python("-m", "pip", "install", *offline, "--target", str(installed), str(source)).finish()

    assert {
        path.relative_to(installed / "shop").as_posix()
        for path in (installed / "shop").rglob("*.*")
    } == expected
    fresh = {
        "PYTHONPATH": str(installed),
        "DATABASE_URL": "sqlite:///new.db",
        "SHOP_MODULES": "shop.catalog",
    }
    assert (
        str(installed) in site.python("-c", "import shop; print(shop.__file__)", **fresh).finish()
    )
    site.python_without_shop("-m", "shop", "migrate", **fresh).finish()
    worker = site.python("-m", "shop", "consume", "--until-empty", **fresh)
    assert "nothing more is due" in worker.finish()
