"""What the features do in the transaction that ends a job, or puts it back in the queue."""

from shop.batches.ending import close_owned_batches, count_in_batches
from shop.failed.ending import store_failures
from shop.jobs.ending import Step
from shop.jobs.subjects import mark_subjects
from shop.limits.ending import change_holds, free_keys_and_limits
from shop.records.store import write_records

STEPS: list[Step] = [
    store_failures,
    mark_subjects,
    write_records,
    change_holds,
    free_keys_and_limits,
    count_in_batches,
    close_owned_batches,
]
