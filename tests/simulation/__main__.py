"""`make simulate`: draw sequences for as long as told, and print the shortest that fails."""

import argparse
import logging
import secrets
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.simulation.running import simulate
from tests.simulation.seam import open_system
from tests.support.servers import DATABASES, scratch_database

_SEQUENCES_IN_A_ROUND = 100


def main():
    parser = argparse.ArgumentParser(prog="make simulate", description=__doc__)
    parser.add_argument("database", nargs="?", choices=DATABASES, default="sqlite")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--only", type=int, metavar="N", help="check guarantee N alone")
    options = parser.parse_args()
    logging.disable()
    stop_at, seed, sequences, steps = time.monotonic() + options.minutes * 60, options.seed, 0, 0
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_database(options.database, folder) as url,
        open_system(url, Path(folder)) as system,
    ):
        while time.monotonic() < stop_at:
            try:
                lengths = simulate(system, seed, _SEQUENCES_IN_A_ROUND, options.only)
            except Exception as error:
                traceback.print_exception(error, limit=-4)
                sys.exit(f"FAILED. To see it again: {options.database} --seed {seed}")
            seed, sequences, steps = seed + 1, sequences + len(lengths), steps + sum(lengths)
    print(
        f"{options.database}: nothing found in {sequences} sequences with {steps} checks, "
        f"from the seed {options.seed}."
    )


main()
