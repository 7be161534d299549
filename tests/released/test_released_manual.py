"""The programs in the manual of the last release run on today's code."""

import pytest

from tests.support import releases
from tests.support.site import open_site
from tests.test_docs import PAGES, python_of, run_the_code_of


def test_each_program_that_has_changed_since_still_runs(tmp_path):
    """The others are run from today's manual."""
    old = releases.unpack(releases.SECOND, tmp_path / "release")
    if old is None:
        pytest.skip(f"git does not have the commit {releases.SECOND}")
    pages = [*filter(python_of, [*old.glob("*.md"), *old.glob("docs/*.md")])]
    assert len(pages) > 10
    today = {code for page in PAGES for code in python_of(page)}
    for page in pages:
        # Getting started in any case, so that this test never runs nothing.
        if page.stem == "getting-started" or not today.issuperset(python_of(page)):
            (folder := tmp_path / page.stem).mkdir()
            with open_site(folder, "none") as site:
                run_the_code_of(page, site)
