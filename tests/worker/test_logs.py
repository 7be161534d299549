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
