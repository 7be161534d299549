"""How a job tells a test what it did: a line in `ledger`, in the working directory."""

import json
import os
import time
from pathlib import Path

SECRET = "customer@private.example"


def note(event, key, **more):
    entry = {"event": event, "key": key, "at": time.time(), "process": os.getpid(), **more}
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.02)
