"""What a worker says as it starts, and the set-ups in which it would do harm."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from shop.actors.mail.settings import describe_mailer, is_null_mailer
from shop.brokers.dsn import MAIN_VARIABLE, Queue
from shop.db.dialects import distinct_values
from shop.db.server_checks import refuse_false_locks
from shop.db.tables import jobs
from shop.errors import ConfigurationError, Unavailable
from shop.host import registry
from shop.host.runtime import Runtime, hosted

log = logging.getLogger("shop.worker")


def introduce(runtime: Runtime, names: Sequence[str], queues: Sequence[Queue]) -> None:
    config = runtime.config
    where = {queue.name: f"{queue.name} ({queue})" for queue in queues}
    log.info(
        "Worker started. Environment: %s. Settings files: %s. Queues: %s. Mailer: %s.",
        config.environment,
        ", ".join(config.files) or "none",
        ", ".join(where.get(name, name) for name in names),
        describe_mailer(runtime),
    )
    if queues and all(queue.kind == "sync" for queue in queues):
        log.warning(
            "No queue is configured: %s is empty, so jobs run at once in the process that sends "
            "them. If that is a surprise, look for a lost .env.local in %s.",
            MAIN_VARIABLE,
            config.folder,
        )
    for queue in queues:
        # It logs why not.
        runtime.queues.takes_plain_jobs(queue)
    if is_null_mailer(runtime):
        refused = config.environment == "prod"
        log.warning(
            "The mailer is null://: mail will %s.", "fail in prod" if refused else "be discarded"
        )


def refuse_an_unfit_start(runtime: Runtime) -> None:
    # An outage is waited out later.
    with suppress(DBAPIError, Unavailable):
        refuse_false_locks(runtime.database)
    is_told_of_code = runtime.config.get("SHOP_MODULES") or runtime.config.get(
        "SHOP_ALLOWED_ACTORS"
    )
    if is_told_of_code or runtime in hosted or runtime.config.get("SHOP_APP"):
        return
    with runtime.database.read() as connection:
        for actor in distinct_values(connection, jobs.c.actor):
            if "." in actor and not registry.actors.named(actor):
                raise ConfigurationError(
                    f"Jobs of {actor} are waiting, and this worker has found none of your code, so "
                    "it would fail them. Set FLASK_APP or SHOP_APP to your app, or SHOP_MODULES to "
                    "the modules that have your actors."
                )
