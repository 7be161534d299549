"""A long job with checkpoints. The tour kills its worker halfway."""

import time

import shop

PAGES = 8


@shop.actor(describe="Rebuild the search index")
def rebuild() -> str:
    job = shop.current_job()
    first = job.cursor or 1
    for page in range(first, PAGES + 1):
        time.sleep(0.4)
        job.checkpoint(page + 1)
        job.progress(page, of=PAGES)
        print(f"Indexed page {page} of {PAGES}", flush=True)
    return f"This run began at page {first}."
