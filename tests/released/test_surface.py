from pathlib import Path

HERE = Path(__file__).parent


def test_every_released_name_flag_route_and_setting_is_still_there(site):
    released = (HERE / "surface.txt").read_text().splitlines()
    today = site.python("-m", "tests.released.surface").finish().splitlines()

    assert released and sorted(set(released) - set(today)) == []
