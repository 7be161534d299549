import json

from tests.support.ledger import SECRET


def test_an_exception_that_a_job_logs_loses_its_text_and_traceback(site):
    site.declare("""
        import logging

        @shop.actor
        def complain():
            try:
                raise ValueError(SECRET)
            except ValueError as error:
                logging.exception("With a traceback.")
                logging.error("As an argument: %s", error)
                logging.error(error)
    """)
    site.send("host.complain")
    log = site.drain()

    assert log.count("ValueError at ") == 3
    assert SECRET not in log and "Traceback" not in log


def test_every_line_from_inside_a_job_gives_its_id(site):
    site.declare("""
        import logging

        @shop.actor
        def chatter():
            logging.getLogger("shop.mail").warning("One of ours.")
            logging.getLogger("host").warning("One of the host's.")
    """)
    job_id = site.send("host.chatter")
    log = site.drain()

    assert f"One of ours. [job {job_id}]" in log and f"One of the host's. [job {job_id}]" in log


def test_no_road_brings_an_exceptions_text_to_the_log(site):
    site.declare("""
        import asyncio, logging, multiprocessing

        def fail():
            raise KeyError(SECRET)

        async def forget_a_task():
            async def fail_later():
                fail()
            asyncio.create_task(fail_later())
            await asyncio.sleep(0.01)

        @shop.actor
        def leak():
            asyncio.run(forget_a_task())
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=fail)
                child.start()
                child.join()
                note("child", child.exitcode)
            error = KeyError(SECRET)
            logging.error("rows: %s", [(1, error)])
            logging.error("%(cause)s in %(row)d", {"cause": error, "row": 1})
    """)
    site.send("host.leak")
    log = site.python("-m", "shop", "consume", "--until-empty").finish()
    assert "private.example" not in log and log.count("KeyError") == 5
    assert site.keys("child") == [1, 1]


NOISY = """
    import logging

    @shop.actor(retry_delays=[])
    def noisy():
        logging.getLogger("host").warning("Inside.", extra={"actor": "theirs"})
        raise ValueError(SECRET)
"""


def test_json_lines_name_their_job(site):
    site.declare(NOISY, SHOP_LOG_FORMAT="JSON")
    job = {"job_id": site.send("host.noisy"), "actor": "host.noisy", "queue": "async", "attempt": 1}
    log = site.drain()
    first, inside, failure, _ = map(json.loads, log.splitlines())

    assert first.keys() == {"time", "level", "logger", "message"}
    assert inside.items() > (job | {"logger": "host", "message": "Inside."}).items()
    assert failure.items() > (job | {"level": "ERROR"}).items() and SECRET not in log


def test_exceptions_are_whole_only_when_asked_for(site):
    site.declare(NOISY, SHOP_LOG_EXCEPTIONS="full")
    site.send("host.noisy")
    assert f"in noisy\n    raise ValueError(SECRET)\nValueError: {SECRET}" in site.drain()
    assert "Set it to safe or full" in site.worker(SHOP_LOG_EXCEPTIONS="all").finish(1)


def test_a_hosts_own_handler_gets_no_exception_in_an_extra(site):
    site.declare("""
        import logging

        class Everything(logging.Handler):
            def emit(self, record):
                note("record", repr(vars(record)))

        logging.root.addHandler(Everything())
        logging.setLogRecordFactory(logging.LogRecord)

        @shop.actor
        def complain():
            logging.error("It failed.", extra={"error": KeyError(SECRET)})
    """)
    site.send("host.complain")
    site.drain()
    assert "KeyError" in (records := str(site.keys("record"))) and SECRET not in records


def test_a_password_in_an_address_is_hidden_in_any_line(site):
    site.declare("""
        import logging

        @shop.actor
        def connect():
            logging.warning("Trying %s", "amqp://shop:hunter2@erp.example/?token=sesame")
    """)
    site.send("host.connect")
    log = site.drain()

    assert "erp.example" in log and "hunter2" not in log and "sesame" not in log


def test_dev_prints_a_failures_text_and_prod_an_http_status(site, web):
    site.declare("""
        import httpx
        @shop.actor(retry_delays=[])
        def call(url: str):
            httpx.get(url, trust_env=False).raise_for_status()
    """)
    logs = {}
    for environment in ("dev", "prod"):
        web.answers.append(422)
        site.send("host.call", f"http://{web.address}/{SECRET}")
        logs[environment] = site.drain(APP_ENV=environment)
    assert "Traceback" in logs["dev"] and SECRET in logs["dev"]
    assert "HTTPStatusError (code 422)" in logs["prod"] and SECRET not in logs["prod"]


def test_a_child_that_is_not_forked_has_its_log_reduced_too(site):
    site.declare("""
        import logging, multiprocessing
        def in_the_child(text):
            logging.getLogger("host").error("It failed:", exc_info=KeyError(text))

        @shop.actor
        def start_one(text: str):
            child = multiprocessing.get_context("forkserver").Process(None, in_the_child, args=[text])
            child.start(), child.join()
    """)
    site.send("host.start_one", SECRET)
    log = site.python("-m", "shop", "consume", "--until-empty").finish()
    assert "It failed: KeyError" in log and SECRET not in log
