"""What the doctor can find, in words that hold no customer. The back office translates them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# A note changes no exit code.
NOTE, WARNING, CRITICAL = 0, 1, 2


class Wording(NamedTuple):
    problem: str
    remedy: str


WORDINGS = {
    "settings": Wording("A setting is wrong. %(cause)s", "Correct it, then restart the workers."),
    "alert": Wording("The alert could not be sent.", "%(cause)s"),
    "database": Wording("The database %(name)s cannot be written.", "%(cause)s"),
    "database-locked": Wording(
        "The database %(name)s stayed locked, so no write could be tried.",
        "That is usual during a large import. Otherwise look for a program that holds it.",
    ),
    "old-transaction": Wording(
        "A transaction has been open for %(seconds)s seconds, in the database session %(session)s.",
        "Until it ends, the database keeps every finished job, and the queue is slower.",
    ),
    "transactions-hidden": Wording(
        "An old transaction may be slowing the queue, and this database user may not see it.",
        "Grant it pg_read_all_stats on PostgreSQL, or PROCESS on MySQL.",
    ),
    "small-packets": Wording(
        "The database %(name)s refuses large jobs, such as a mail with an attachment.",
        "Set its max_allowed_packet to 16M or more.",
    ),
    "migrations": Wording("Migrations are pending for %(name)s.", "Run `shop migrate`."),
    "broker": Wording("Jobs cannot be sent to the broker %(server)s.", "%(cause)s"),
    "broker-filling": Wording(
        "Redis at %(server)s has used %(percent)s%% of its memory, and takes no job once full.",
        "Add workers, or raise its maxmemory.",
    ),
    "dramatiq-delayed": Wording(
        "Delayed jobs of stock Dramatiq wait in %(name)s, which our workers never read: %(count)s.",
        "Keep one `dramatiq` worker running until they are due, or they will never run.",
    ),
    "broker-unused": Wording("Jobs wait in SQL, and not in Redis at %(server)s.", "%(cause)s"),
    "eviction": Wording(
        "Redis at %(server)s may evict jobs when its memory is full.",
        "Set its maxmemory-policy to noeviction.",
    ),
    "paused": Wording(
        "The queue %(queue)s is paused.", "Resume it here, or run `shop resume %(queue)s`."
    ),
    "unserved": Wording(
        "Jobs are waiting on the queue %(queue)s, and no worker serves it.",
        "Start one with `shop consume %(queue)s`, or check supervisord or the crontab.",
    ),
    "behind": Wording(
        "Jobs have waited on the queue %(queue)s for over %(seconds)s seconds, "
        "though a worker serves it.",
        "Add workers or threads, or look for a job that blocks them.",
    ),
    "over-limit": Wording(
        "Jobs of %(actor)s have waited for their key's limit for over %(seconds)s seconds.",
        "Raise the actor's concurrency or rate_limit, or send fewer jobs with that key.",
    ),
    "at-limit": Wording(
        "Jobs of %(actor)s have waited for its limit for over %(seconds)s seconds.",
        "Raise the actor's concurrency or rate_limit, or send fewer jobs.",
    ),
    "long-hold": Wording(
        "Jobs of %(actor)s have been held back for over %(seconds)s seconds.",
        "Check the service that they call. Run now, on the delayed job's page, tries it at once.",
    ),
    "idle-queue": Wording(
        "No worker has served the queue %(queue)s lately.",
        "A job sent there would wait. `shop consume %(queue)s` serves it.",
    ),
    "small-pool": Wording(
        "The worker %(worker)s has %(threads)s threads, and a pool of %(pool)s connections.",
        "Jobs will wait for one. Raise pool_size or max_overflow, or lower --threads.",
    ),
    "long-job": Wording(
        "The job %(job)s (%(actor)s) has run for %(seconds)s seconds, longer than is usual.",
        "If it hangs, stop the worker %(worker)s, and give the actor a time_limit.",
    ),
    "crash-loop": Wording(
        "Workers keep crashing: %(count)s in a row within ten minutes.",
        "Look in their log for a stack, and in the system's for a lack of memory. A job that "
        "causes it will be among the failed jobs.",
    ),
    "actor-failing": Wording(
        "The last %(count)s attempts of %(actor)s have all failed.",
        "The workers' log names the exception.",
    ),
    "actor-held": Wording(
        "The jobs of %(actor)s are held back, as one of them has asked all to wait.",
        "One tries again in %(seconds)s seconds, and the rest follow if it gets through.",
    ),
    "keys-held": Wording(
        "Jobs of %(actor)s are held back for some keys, such as a partner's. Keys: %(count)s.",
        "One job of each key tries again, and the rest follow if it gets through.",
    ),
    "expiring": Wording(
        "Jobs of %(actor)s have expired within the last hour: %(count)s.",
        "Look for what delays them, or give the actor a higher priority or a longer expires.",
    ),
    "key-held": Wording(
        "Jobs of %(actor)s wait for their turn: %(count)s. Some wait for the failed job %(job)s.",
        "A failed job holds its key until it is replayed or removed.",
    ),
    "in-order": Wording(
        "Jobs of %(actor)s wait for earlier ones with the same key: %(count)s.",
        "`shop jobs show` says which job each waits for.",
    ),
    "strays": Wording(
        "Jobs wait under the name %(queue)s, which no queue reads: %(count)s.",
        "Bring back the module or the DSN that sent them.",
    ),
    "unreadable": Wording(
        "Waiting jobs of %(actor)s are unreadable for this release: %(count)s (%(cause)s).",
        "Let the previous release finish them, or keep their actor compatible.",
    ),
    "failed-jobs": Wording(
        "There are failed jobs: %(count)s.",
        "Mend the cause, then replay them from the back office or with `shop failed replay`.",
    ),
    "task-failed": Wording(
        "The recurring task %(task)s failed.",
        "`shop schedule list` and the back office give the reason.",
    ),
    "no-scheduler": Wording(
        "No scheduler is running, so no recurring task will run.",
        "Start one with `shop consume scheduler`.",
    ),
    "task-late": Wording(
        "The recurring task %(task)s is late.",
        "Check that `shop consume scheduler` or `shop schedule run` is running.",
    ),
    "task-differs": Wording(
        "The recurring task %(task)s was last given another schedule by a scheduler: %(theirs)s.",
        "Restart the schedulers, and give them all the same settings.",
    ),
    "task-slow": Wording(
        "The recurring task %(task)s is still running, and its next run is over ten minutes late.",
        "If it is blocked, kill its scheduler and start it again.",
    ),
    "folder-unwritable": Wording(
        "The data folder %(folder)s cannot be written.", "Check its owner, and SHOP_DATA_DIR."
    ),
    "files-unwritable": Wording("SHOP_FILES_URL cannot be written.", "%(cause)s"),
    "import-stopped": Wording(
        "Import %(number)s looked like an accident, and was stopped.",
        "Look at its preview on the Imports page, and confirm it there if it is right.",
    ),
    "import-refused": Wording(
        "Import %(number)s refused more rows than it took.",
        "Read their reasons on the Imports page, and import the file again once it is mended.",
    ),
    "folder-unshared": Wording(
        "The worker %(worker)s does not share this data folder, so imports and exports will fail.",
        "Point SHOP_DATA_DIR at one folder that every server can write, or set SHOP_FILES_URL.",
    ),
    "localhost": Wording(
        "Links that jobs write begin with %(uri)s, which customers cannot open.",
        "Set DEFAULT_URI, or Flask's SERVER_NAME, to the shop's address.",
    ),
    "mailer-held": Wording(
        "Mail is held back. %(cause)s",
        "The server is tried again in %(seconds)s seconds, or when the mail settings are saved.",
    ),
    "no-mailer": Wording(
        "No mail server is set, so every mail fails.", "Set MAILER_DSN, or save the mail settings."
    ),
    "null-mailer": Wording(
        "The mailer is null://, so no mail is delivered.", "Set MAILER_DSN to a real server."
    ),
    "worker-differs": Wording(
        "The worker %(worker)s has another %(what)s: %(theirs)s, where this process has %(ours)s.",
        "Restart it with `shop stop-workers`, and check its folder and settings.",
    ),
}


@dataclass(frozen=True)
class Finding:
    level: int
    check: str
    facts: Mapping[str, object]

    @property
    def problem(self) -> str:
        return WORDINGS[self.check].problem % self.facts

    @property
    def remedy(self) -> str:
        return WORDINGS[self.check].remedy % self.facts


def note(check: str, **facts: object) -> Finding:
    return Finding(NOTE, check, facts)


def warning(check: str, **facts: object) -> Finding:
    return Finding(WARNING, check, facts)


def critical(check: str, **facts: object) -> Finding:
    return Finding(CRITICAL, check, facts)
