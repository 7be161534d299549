from tests.support.site import wait_until
from tests.support.steered import call_carrier, push_for


def test_only_the_named_causes_are_retried_and_on_failure_knows_why(site):
    statuses = {"busy": 503, "wrong": 422, "asked to": 0}
    ids = {key: call_carrier.send(key, status).message_id for key, status in statuses.items()}
    site.worker()
    told = {each["key"]: each for each in site.wait_for(3, "told")}

    assert sorted(site.keys()) == 2 * ["asked to"] + 2 * ["busy"] + ["wrong"]
    assert {key: each["job_id"] for key, each in told.items()} == ids
    assert told["wrong"]["error"] == "tests.support.steered.Answer"
    assert {each["reason"] for each in told.values()} == {job["reason"] for job in site.failed()}


def test_one_key_is_held_alone_and_one_of_its_jobs_probes(site):
    push_for.send("down")
    site.drain()
    waiting = [push_for.send("down").message_id for _ in range(4)]
    push_for.send_many(3 * [("up",)])
    site.drain()
    assert site.keys() == ["down", "up", "up", "up"]
    assert "hold on its key" in site.json("jobs", "show", waiting[-1])["waits_for"]
    assert "are held back" in site.shop("doctor", code=None).output

    def let_the_time_pass():
        site.sql("UPDATE shop_switches SET since = since - 700")
        site.sql("UPDATE shop_jobs SET available_at = available_at - 700")

    let_the_time_pass()
    site.drain()
    assert site.keys().count("down") == 2

    site.file("mended", "")
    let_the_time_pass()
    site.worker()
    wait_until(lambda: site.keys("end").count("down") == 5)
    assert "are held back" not in site.shop("doctor", code=None).output
