"""What a fork server does once, so that no worker has to."""

import gc
from importlib import import_module
from pathlib import Path

import shop
from shop.admin import pages
from shop.host import module_files, registry
from tests.support.shortcuts import parse_each_file_once

for name in (
    *("tests.support.libraries", "tests.support.forked", "tests.support.ledger"),
    *("shop.cli", "shop.cli.worker", "shop.cli.transfers", "shop.cli.admin"),
    *("shop.worker.consume", "shop.worker.process.logs", "shop.schedule.triggers"),
    *("shop.catalog", "shop.mail", "shop.actors.notify", "shop.steps"),
    *("shop.extension", "shop.admin.standalone", "shop.brokers.redis", "shop.brokers.rabbitmq"),
):
    import_module(name)

parse_each_file_once()
module_files.declaring_files(Path(shop.catalog.__file__).parent)
for entry in registry.actors.values():
    entry.value.arguments.check_hints()
for name in pages._environment().list_templates():
    pages._environment().get_template(name)
gc.freeze()
