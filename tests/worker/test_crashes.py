from tests.support.jobs import work


def test_a_suspect_runs_with_no_other_job_in_its_process(site):
    work.send("suspect", "sleep", 0.2)
    site.sql("UPDATE shop_jobs SET deaths = 2")
    work.send("neighbour", "sleep", 1)
    site.drain()

    starts, ends = ({each["key"]: each for each in site.ledger(kind)} for kind in ("start", "end"))
    assert (
        starts["suspect"]["process"] != starts["neighbour"]["process"]
        or starts["suspect"]["at"] > ends["neighbour"]["at"]
    )
    assert sorted(ends) == ["neighbour", "suspect"]
