"""`make bench`: medians, spreads and ratios, with ours and the peers taking turns in each round."""

import argparse
import sys
from pathlib import Path

from benchmarks import peer_parts, priority_parts, queue_parts, shop_parts, work_parts
from benchmarks.chart import chart
from benchmarks.harness import Figures
from tests.support.servers import BACKENDS, is_running

PARTS = {
    part.__name__: part
    for part in (
        peer_parts.speed,
        peer_parts.sends,
        peer_parts.latency,
        work_parts.real_work,
        work_parts.checkpoints,
        work_parts.checkout,
        work_parts.scaling,
        work_parts.loading,
        queue_parts.backlog,
        queue_parts.old_transaction,
        queue_parts.keys_and_batches,
        work_parts.fast_paths,
        queue_parts.idle,
        queue_parts.memory,
        queue_parts.rate_limit,
        queue_parts.cold_start,
        priority_parts.history,
        priority_parts.priorities,
        priority_parts.held_keys,
        shop_parts.imports,
        shop_parts.mailings,
        shop_parts.finding,
        shop_parts.back_office,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to write the chart of `speed`")
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()}")
    if absent := [name for name in BACKENDS if not is_running(name)]:
        sys.exit(f"These servers are needed: {', '.join(absent)}. See CONTRIBUTING.md.")
    figures = Figures()
    for name in parts:
        PARTS[name](figures, range(options.rounds))
    print(figures.table())
    if options.chart:
        options.chart.write_text(chart(figures))


if __name__ == "__main__":
    main()
