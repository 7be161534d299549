"""The child process that tries one suspect for `SqlBroker`, with Dramatiq's own worker."""

import signal
import sys
import time
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import dramatiq
from dramatiq.cli import import_broker, make_argument_parser

from shop.worker.process.children import ENDED, Parent
from shop.worker.source import POLL
from shop.worker.sql_broker import SqlBroker
from shop.worker.sql_consumer import SqlConsumer


def _load_broker(orders: Mapping[str, Any]) -> dramatiq.Broker:
    sys.path[:] = orders["path"]
    program, *arguments = orders["command"]
    modules, broker = orders["modules"], None
    if program.endswith(("dramatiq", "dramatiq/__main__.py")):
        typed = make_argument_parser().parse_args(arguments)
        modules, broker = typed.modules, import_broker(typed.broker)[1]
    for name in modules:
        import_module(name)
    return broker or dramatiq.get_broker()


def main() -> None:
    # Its parent waits for it, as for any running job.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    parent = Parent.find()
    assert parent
    broker = _load_broker(parent.orders)
    assert isinstance(broker, SqlBroker)
    broker._trial_for = parent
    parent.show_life(broker._terms.timeout)
    broker.emit_after("process_boot")
    queue = parent.orders["trial"]["queue"]
    worker = dramatiq.Worker(broker, queues={queue}, worker_threads=1, worker_timeout=100)
    worker.start()
    while not _is_over(worker.consumers[queue].consumer):
        time.sleep(POLL)
    worker.stop()
    parent.tell(ENDED)


def _is_over(consumer: object) -> bool:
    return isinstance(consumer, SqlConsumer) and consumer.buffer.is_drained()


if __name__ == "__main__":
    main()
