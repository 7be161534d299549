"""Every table of the core. Names start with `shop_`, so that they can share a host's database."""

import math
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import TABLE_OPTIONS, Bytes, Id, LongText, Moment, only_where, only_where_set

NAME_LENGTH = 190
Name = sa.String(NAME_LENGTH)
Key = sa.String(64)
JobId = sa.String(36)

metadata = sa.MetaData()
# Only 0.2.0 uses them. The migration that drops them must wait for the release after this one.
RETIRED = ("shop_activity", "shop_actors")


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, *parts, **TABLE_OPTIONS)


def _id() -> sa.Column[int]:
    return sa.Column("id", Id, primary_key=True)


def _required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _wordings() -> sa.Column[str]:
    """Of the row's messages: see `shop/texts.py`."""
    return sa.Column("wordings", LongText)


jobs = _table(
    "shop_jobs",
    _id(),
    _required("queue", Name),
    _required("state", sa.SmallInteger, "0"),
    # Empty, or the actor's first name for a job under flow control, so that others can pass it.
    _required("lane", Name, ""),
    _required("available_at", Moment),
    _required("queued_at", Moment),
    sa.Column("token", sa.BigInteger),
    sa.Column("lease_until", Moment),
    _required("attempts", sa.Integer, "0"),
    _required("deaths", sa.SmallInteger, "0"),
    _required("alone", sa.SmallInteger, "0"),
    # Set on a job that moves between stores, so that a move made twice leaves one row.
    sa.Column("origin", Key),
    sa.Column("unique_key", Key),
    _required("body", Bytes),
    # How often a worker's `--stop-timeout` has cut it short.
    _required("cuts", sa.SmallInteger, "0"),
    # Copied from the body, so that a job can be found.
    sa.Column("job_id", JobId),
    sa.Column("actor", Name),
    # For the search. Empty if the actor has no `describe`, or if no `send` wrote the row.
    sa.Column("description", sa.Text),
    # Here and not in its record, which the job's own transaction may have locked.
    sa.Column("progress", Key),
    _required("has_record", sa.SmallInteger, "0"),
    # Digests of the arguments that `in_order` and `per` name.
    sa.Column("order_key", Key),
    sa.Column("limit_key", Key),
    sa.Column("batch_id", JobId),
    # A digest of the lane and the parameters that its keys were made from.
    _required("keyed_by", sa.String(16), ""),
    _required("priority", sa.SmallInteger, "0"),
    sa.Column("expires_at", Moment),
    # Of its latest claim.
    sa.Column("started_at", Moment),
    sa.Index("shop_jobs_expiry", "expires_at", **only_where_set("expires_at")),
    sa.Index("shop_jobs_keyed_by", "actor", "keyed_by", **only_where("lane <> ''")),
    sa.Index("shop_jobs_order_key", "order_key", "id", **only_where_set("order_key")),
    sa.Index(
        "shop_jobs_limit_key",
        "limit_key",
        "state",
        "priority",
        "available_at",
        "id",
        **only_where_set("limit_key"),
    ),
    sa.Index("shop_jobs_batch_id", "batch_id", **only_where_set("batch_id")),
    sa.Index("shop_jobs_job_id", "job_id"),
    sa.Index("shop_jobs_actor", "actor", "id"),
    sa.Index("shop_jobs_claim", "queue", "state", "lane", "priority", "available_at", "id"),
    sa.Index("shop_jobs_origin", "origin", unique=True, **only_where_set("origin")),
    sa.Index("shop_jobs_unique_key", "unique_key", **only_where_set("unique_key")),
)

# Of a job that has checkpointed or failed an attempt, and of an ended one that is kept.
job_records = _table(
    "shop_job_records",
    sa.Column("job_id", JobId, primary_key=True),
    _required("queue", Name),
    _required("actor", Name),
    # The token of the one claim that may checkpoint.
    sa.Column("token", sa.BigInteger),
    sa.Column("cursor_value", LongText),
    # A digest.
    sa.Column("cursor_at_failure", Key),
    sa.Column("trying_since", Moment),
    # How often, and since when, a changed cursor has had its counts start afresh.
    _required("fresh_starts", sa.SmallInteger, "0"),
    sa.Column("first_resumed_at", Moment),
    # JSON: its last attempts.
    sa.Column("history", LongText),
    sa.Column("reason", sa.Text),
    _wordings(),
    sa.Column("progress", Key),
    # The batch that it belongs to or, for a `then` job, that it follows.
    sa.Column("batch_id", JobId),
    _required("priority", sa.SmallInteger, "0"),
    sa.Column("sent_at", Moment),
    # Of its latest attempt.
    sa.Column("started_at", Moment),
    # JSON, for an `on_failure` job: the failure that it was sent for.
    sa.Column("failure", LongText),
    # Shared by the jobs that one click has replayed.
    sa.Column("replay_id", JobId),
    # The rest is set when it ends, and `ended_at` only if it is kept.
    sa.Column("state", sa.String(16)),
    sa.Column("attempts", sa.Integer),
    sa.Column("description", sa.Text),
    sa.Column("result", LongText),
    sa.Column("ended_at", Moment),
    _required("expires_at", Moment),
    sa.Index("shop_job_records_state", "state", "queue", "ended_at"),
    sa.Index("shop_job_records_actor", "actor", "state", "ended_at"),
    sa.Index("shop_job_records_expiry", "expires_at"),
    sa.Index("shop_job_records_batch_id", "batch_id", **only_where_set("batch_id")),
    sa.Index("shop_job_records_replay_id", "replay_id", **only_where_set("replay_id")),
)

# For `unique_for`: the job that last started with each key.
started_keys = _table(
    "shop_started_keys",
    sa.Column("unique_key", Key, primary_key=True),
    _required("job_id", JobId),
    _required("expires_at", Moment),
    sa.Index("shop_started_keys_job", "job_id"),
    sa.Index("shop_started_keys_expiry", "expires_at"),
)

# For `in_order`: the job whose turn it is, from its first claim until it is done or given up.
key_holders = _table(
    "shop_key_holders",
    sa.Column("order_key", Key, primary_key=True),
    _required("job_id", JobId),
    _required("actor", Name, ""),
    _required("keyed_by", sa.String(16), ""),
    sa.Index("shop_key_holders_job", "job_id"),
    sa.Index("shop_key_holders_keyed_by", "actor", "keyed_by"),
)

# The jobs that have come from a broker into `shop_jobs`, which must not take them in twice.
adoptions = _table(
    "shop_adoptions",
    sa.Column("delivery", Key, primary_key=True),
    _required("expires_at", Moment),
    sa.Index("shop_adoptions_expiry", "expires_at"),
)

batches = _table(
    "shop_batches",
    sa.Column("id", JobId, primary_key=True),
    _required("state", sa.String(16)),
    _required("done", sa.BigInteger, "0"),
    _required("failed", sa.BigInteger, "0"),
    _required("cancelled", sa.BigInteger, "0"),
    sa.Column("then_queue", Name),
    sa.Column("then_body", Bytes),
    # Of the jobs that have left the queue. The others have their own times.
    _required("last_sent_at", Moment),
    sa.Column("ended_at", Moment),
    # The job that has checkpointed inside it, and a digest of `then`, by which that job knows it.
    sa.Column("job_id", JobId),
    sa.Column("then_key", Key),
    sa.Column("name", Name),
    # Their names, with spaces between.
    sa.Column("actors", sa.Text),
    sa.Column("then_id", JobId),
    sa.Index("shop_batches_state", "state", "ended_at"),
    sa.Index("shop_batches_job_id", "job_id", **only_where_set("job_id")),
)

failed_jobs = _table(
    "shop_failed_jobs",
    _id(),
    sa.Column("origin", Key),
    _required("queue", Name),
    _required("actor", Name),
    _required("attempts", sa.Integer),
    _required("failed_at", Moment),
    # Equal for failures that read alike.
    _required("cause", Key),
    # The mail or transfer that must be kept for as long as this job can be replayed.
    sa.Column("subject", Key),
    sa.Column("replaying_until", Moment),
    _required("description", sa.Text),
    _required("reason", sa.Text),
    _wordings(),
    _required("exception", LongText),
    _required("body", Bytes),
    sa.Column("job_id", JobId),
    sa.Column("token", sa.BigInteger),
    sa.Column("batch_id", JobId),
    # Whether its `on_failure` was sent. Empty in a row from before this was noted.
    sa.Column("handled", sa.SmallInteger),
    _required("priority", sa.SmallInteger, "0"),
    sa.Column("expires_at", Moment),
    # The replay after which it has failed again.
    sa.Column("replay_id", JobId),
    # The dotted name of its exception's class.
    sa.Column("error", Name),
    sa.Index("shop_failed_jobs_batch_id", "batch_id"),
    sa.Index("shop_failed_jobs_replay_id", "replay_id"),
    sa.Index("shop_failed_jobs_job_id", "job_id"),
    sa.Index("shop_failed_jobs_origin", "origin", unique=True),
    sa.Index("shop_failed_jobs_queue", "queue", "id"),
    sa.Index("shop_failed_jobs_actor", "actor", "id"),
    sa.Index("shop_failed_jobs_cause", "cause", "id"),
    sa.Index("shop_failed_jobs_subject", "subject"),
)

# A row to lock while a lane's limits are counted, and the starts that count against a rate.
lanes = _table("shop_lanes", sa.Column("name", Name, primary_key=True))
starts = _table(
    "shop_starts",
    sa.Column("token", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("job_id", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("lane", Name),
    _required("counts_until", Moment),
    sa.Index("shop_starts_lane", "lane", "counts_until"),
)

workers = _table(
    "shop_workers",
    sa.Column("id", Key, primary_key=True),
    _required("host", sa.String(255)),
    _required("process", sa.Integer),
    _required("queues", sa.Text),
    _required("code_release", sa.Text),
    _required("interpreter", sa.Text),
    _required("transports", sa.Text),
    _required("mailer", sa.Text),
    _required("data_folder_id", Key),
    _required("started_at", Moment),
    _required("seen_at", Moment),
    _required("alive_until", Moment),
    # JSON: its threads, its smallest pool, and what it is running.
    sa.Column("report", sa.Text),
    sa.Index("shop_workers_alive", "alive_until"),
)

# The upper bounds, in seconds, of the columns `wait_0` and `run_0` and those after them.
BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, math.inf)

# Minute 0 holds the totals since the start, so that a counter never falls at a purge.
actor_minutes = _table(
    "shop_actor_minutes",
    sa.Column("minute", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("actor", Name, primary_key=True),
    *(_required(name, sa.BigInteger, "0") for name in ("done", "retried", "failed", "expired")),
    *(
        _required(f"{kind}_{number}", sa.BigInteger, "0")
        for kind in ("wait", "run")
        for number in range(len(BUCKETS))
    ),
    _required("wait_seconds", sa.Double, "0"),
    _required("run_seconds", sa.Double, "0"),
    # In minute 0 alone, for the doctor to tell what is unusual.
    _required("longest_run", sa.Double, "0"),
    _required("failures_in_a_row", sa.BigInteger, "0"),
    _required("retry_due_at", Moment, "0"),
)

switches = _table(
    "shop_switches",
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("name", Name, primary_key=True),
    _required("since", Moment),
)

settings = _table(
    "shop_settings", sa.Column("name", Name, primary_key=True), _required("value", LongText)
)

tasks = _table(
    "shop_tasks",
    sa.Column("name", Name, primary_key=True),
    _required("schedule", sa.Text),
    _required("next_run_at", Moment),
    sa.Column("last_run_at", Moment),
    sa.Column("token", sa.BigInteger),
    sa.Column("lease_until", Moment),
    sa.Column("failed_at", Moment),
    sa.Column("reason", sa.Text),
    _wordings(),
    sa.Column("exception", LongText),
)

alerts = _table(
    "shop_alerts",
    sa.Column("topic", Name, primary_key=True),
    _required("is_open", sa.SmallInteger),
    _required("sent_at", Moment),
    _required("busy_until", Moment),
    sa.Column("token", sa.BigInteger),
)

mail_receipts = _table(
    "shop_mail_receipts",
    sa.Column("mail_id", Key, primary_key=True),
    # A digest: the table outlives the mail, and has no use for the address itself.
    sa.Column("recipient", Key, primary_key=True),
    _required("accepted_at", Moment),
    sa.Index("shop_mail_receipts_age", "accepted_at"),
)

# A mail server that has refused us at every try `since`. The next is `wait` after `tried_at`.
mailer_troubles = _table(
    "shop_mailer_troubles",
    sa.Column("mailer", Name, primary_key=True),
    _required("reason", sa.Text),
    _wordings(),
    _required("since", Moment),
    _required("tried_at", Moment),
    _required("wait", sa.Double),
    # It was inferred from refusals in a row, where others are a failed connection or login.
    _required("is_suspected", sa.SmallInteger, "0"),
)

# Refusals that may be our account's trouble, and no fault of their mails.
mail_refusals = _table(
    "shop_mail_refusals",
    sa.Column("job_id", JobId, primary_key=True),
    _required("mailer", Name),
    # A digest.
    _required("answer", Key),
    # No mail has got through since.
    _required("is_open", sa.SmallInteger),
    # One has, after an earlier refusal of this mail.
    _required("is_its_own", sa.SmallInteger),
    _required("refused_at", Moment),
    sa.Index("shop_mail_refusals_open", "mailer", "is_open"),
)

suppressions = _table(
    "shop_suppressions",
    # A digest.
    sa.Column("address_key", Key, primary_key=True),
    _required("why", Key),
    _required("created_at", Moment),
)

mailings = _table(
    "shop_mailings",
    _id(),
    _required("state", sa.String(16)),
    sa.Column("owner", Name),
    _required("sender", sa.Text),
    _required("subject", sa.Text),
    sa.Column("text_template", LongText),
    sa.Column("html_template", LongText),
    sa.Column("unsubscribe_url", sa.Text),
    _required("duplicates", sa.Integer, "0"),
    _required("is_for_everyone", sa.SmallInteger, "0"),
    sa.Column("starts_at", Moment),
    _required("created_at", Moment),
    sa.Column("reason", sa.Text),
    _wordings(),
)

mailing_recipients = _table(
    "shop_mailing_recipients",
    sa.Column("mailing_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("line", sa.Integer, primary_key=True, autoincrement=False),
    _required("state", sa.String(16)),
    _required("address", sa.Text),
    sa.Column("address_key", Key),
    _required("variables", LongText),
    sa.Column("reason", sa.Text),
    _wordings(),
    # How often. A job that was sent before the last time is void.
    _required("resumed", sa.SmallInteger, "0"),
    sa.Index("shop_mailing_recipients_state", "mailing_id", "state", "line"),
    sa.Index("shop_mailing_recipients_once", "mailing_id", "address_key", unique=True),
)

transfers = _table(
    "shop_transfers",
    _id(),
    _required("direction", sa.String(8)),
    _required("kind", Name),
    _required("state", sa.String(16)),
    sa.Column("owner", Name),
    _required("file_name", sa.Text),
    sa.Column("path", sa.Text),
    _required("options", LongText),
    _required("progress", sa.BigInteger, "0"),
    sa.Column("total", sa.BigInteger),
    sa.Column("outcome", LongText),
    sa.Column("reason", sa.Text),
    _wordings(),
    # The job that a worker runs it in. Only 0.2.0 uses the lease.
    sa.Column("job_id", JobId),
    sa.Column("token", sa.BigInteger),
    sa.Column("lease_until", Moment),
    _required("created_at", Moment),
    sa.Column("finished_at", Moment),
    sa.Index("shop_transfers_owner", "direction", "owner", "id"),
)

layouts = _table(
    "shop_layouts",
    _id(),
    _required("kind", Name),
    _required("signature", Key),
    _required("headers", LongText),
    _required("answers", LongText),
    _required("saved_at", Moment),
    sa.Index("shop_layouts_headers", "kind", "signature", unique=True),
)

# The last file that was applied from each. Both are digests, as a URL may be a secret.
import_sources = _table(
    "shop_import_sources",
    sa.Column("source", Key, primary_key=True),
    _required("digest", Key),
)

admins = _table(
    "shop_admins",
    _id(),
    _required("name", Name),
    _required("password_hash", sa.Text),
    _required("rights", sa.Text),
    _required("is_super", sa.SmallInteger),
    sa.Index("shop_admins_name", "name", unique=True),
)

# The recent times at which someone did a thing that they may only do so often.
throttles = _table(
    "shop_throttles",
    sa.Column("name", Key, primary_key=True),
    _required("moments", sa.Text),
    _required("expires_at", Moment),
)

# A form that is being acted on or, once it has its `result`, that was.
clicks = _table(
    "shop_clicks",
    sa.Column("id", Key, primary_key=True),
    sa.Column("result", sa.Text),
    _required("expires_at", Moment),
)

sessions = _table(
    "shop_sessions", sa.Column("id", Key, primary_key=True), _required("expires_at", Moment)
)
