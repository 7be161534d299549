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
