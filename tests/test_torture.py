import pytest

from benchmarks.torture import SETTINGS, Torture
from tests.support.servers import BACKENDS


@pytest.mark.timeout(400)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_short_torture_run_loses_nothing(make_site, backend):
    counts, wrongs = Torture(make_site(backend, **SETTINGS), jobs=4000, seed=1).run()
    assert wrongs == {} and counts["committed"] == 4000 and counts["kill"], wrongs


def test_the_torture_run_fails_when_a_guarantee_is_removed(make_site):
    _, wrongs = Torture(make_site("sqlite", **SETTINGS), jobs=2000, seed=1, sabotage=True).run()
    assert wrongs["lost"]
