"""A job runs, or ends as done, only if a check positively said so."""

import pytest

from tests.support.site import wait_until


def test_an_actor_that_is_declared_but_not_allowed_does_not_run(site):
    site.file(
        "outside.py",
        "import pathlib, shop\n@shop.actor\ndef touch(): pathlib.Path('ran').touch()\n",
    )
    site.declare("import outside")
    site.send("outside.touch")
    site.drain()

    assert not (site.folder / "ran").exists()
    assert "SHOP_ALLOWED_ACTORS" in site.failed()[0]["reason"]


def test_a_job_whose_outcome_cannot_be_decided_is_kept(site):
    site.declare("""
        from shop.jobs.retry_policy import RetryPolicy
        RetryPolicy.seconds_after = None

        @shop.actor
        def broken():
            raise ValueError
    """)
    site.send("host.broken")

    assert "could not be handled" in site.drain()
    assert site.sql("SELECT attempts FROM shop_jobs") == [(1,)]

    site.sql("UPDATE shop_jobs SET attempts = 3, available_at = 0")
    site.drain()
    assert [job["attempts"] for job in site.failed()] == [4]


def test_a_teardown_that_fails_fails_the_job(site):
    site.declare(
        """
        import flask
        app = flask.Flask("host")
        shop.Shop(app)

        @app.teardown_appcontext
        def commit(error):
            if flask.g.get("has_written"):
                raise shop.UserFacingError("The commit failed.")

        @shop.actor(retry_delays=[])
        def write():
            flask.g.has_written = True
        """,
        SHOP_APP="host",
    )
    site.send("host.write")
    site.drain()

    assert [job["reason"] for job in site.failed()] == ["The commit failed."]


def test_a_job_queued_before_its_actor_had_a_limit_obeys_it(site):
    for key in "abc":
        site.send("tests.hourly", key)
    worker = site.worker()
    wait_until(lambda: site.keys("end") and site.stats()["running"] == 0)
    worker.stop()

    assert len(site.keys()) == 1
    assert site.sql("SELECT lane FROM shop_jobs") == [("tests.hourly",)] * 2


DEADLY_TO_READ = """
    import marshmallow

    class Deadly(marshmallow.Schema):
        text = marshmallow.fields.Function(deserialize=lambda _: os._exit(9))

    @shop.actor(schema=Deadly, unique=True)
    def push(text): ...
"""


@pytest.mark.parametrize(("crashes", "size"), [(3, 2**20), (4, 1)])
def test_a_killer_that_is_large_or_killed_while_it_was_read_fails_unread(site, crashes, size):
    site.declare(DEADLY_TO_READ)
    site.send("host.push", "x" * size)
    site.sql("UPDATE shop_jobs SET deaths = :crashes", crashes=crashes)
    site.drain()
    assert [(job["actor"], job["reason"][:25]) for job in site.failed()] == [
        ("host.push", "The job killed its worker")
    ]


@pytest.mark.parametrize("keyed_by", ["this release", "another"])
def test_a_unique_job_that_kills_while_it_is_read_has_its_crash_counted(site, keyed_by):
    site.declare(DEADLY_TO_READ)
    site.send("host.push", "x")
    digest = site.run("print(push.keyed_by)").strip() if keyed_by == "this release" else ""
    site.sql("UPDATE shop_jobs SET lane = 'host.push', keyed_by = :digest", digest=digest)
    site.worker().finish(9)
    assert site.sql("SELECT state FROM shop_jobs") == [(1,)]

    site.sql("UPDATE shop_jobs SET state = 0, token = NULL, deaths = 4")
    site.drain()
    assert [job["reason"][:25] for job in site.failed()] == ["The job killed its worker"]
