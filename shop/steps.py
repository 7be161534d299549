"""What the features do when a job ends or goes back to the queue, in one transaction."""

from shop.batches.ending import close_owned_batches, count_in_batches
from shop.failed.ending import send_on_failure, store_failures
from shop.jobs import ending
from shop.jobs.subjects import mark_subjects
from shop.limits.ending import change_holds, free_keys_and_limits
from shop.records.store import write_records

ending.steps[:] = [
    # First, as it stops a worker that has lost the job.
    ending.change_rows,
    store_failures,
    send_on_failure,
    mark_subjects,
    write_records,
    change_holds,
    free_keys_and_limits,
    count_in_batches,
    close_owned_batches,
]
