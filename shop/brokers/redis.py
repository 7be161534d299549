"""A queue on Dramatiq's RedisBroker.

Dramatiq publishes. Its consumer hides the id of a body that it cannot decode,
acknowledges one job at a time and recovers by chance, so the scripts below take
from its keys directly. This file alone knows their layout:

    dramatiq:<name>                       the ids that wait
    dramatiq:<name>.msgs                  id to body
    dramatiq:__acks__.<holder>.<name>     the ids that a holder has taken
    dramatiq:<name>.DQ.msgs               the jobs that stock Dramatiq has delayed
    dramatiq:<name>.leases                ours: holder to expiry, on Redis's clock
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from dramatiq.brokers import redis as stock
from redis.backoff import NoBackoff
from redis.retry import Retry

from shop.brokers.claims import TAKE_BYTES, Claim, Memory, Outgoing, QueueCounts, origin_from
from shop.brokers.codec import new_id
from shop.brokers.dsn import Queue
from shop.db.leases import new_token
from shop.errors import Unavailable

_PRELUDE = """
local name, holder, lease = ARGV[1], ARGV[2], ARGV[3]
local waiting = 'dramatiq:' .. name
local bodies, leases = waiting .. '.msgs', waiting .. '.leases'
local function taken_by(who) return 'dramatiq:__acks__.' .. who .. '.' .. name end
local clock = redis.call('time')
local now = clock[1] + clock[2] / 1e6
"""
# A full Redis refuses a script whose first write adds data, and would then never be emptied.
_RENEW = """
redis.call('zrem', leases, holder)
redis.call('zadd', leases, now + lease, holder)
"""
_TRY_A_WRITE = "redis.call('set', waiting .. '.probe', 1, 'px', 1)"
_TAKE = """
local limit, room, found = tonumber(ARGV[4]), tonumber(ARGV[5]), {}
local function take_from(command, key, crashes)
    while #found < limit * 3 and room > 0 do
        local id = redis.call(command, key)
        if not id then return true end
        local body = redis.call('hget', bodies, id)
        if body then
            redis.call('sadd', taken_by(holder), id)
            room = room - #body
            found[#found + 1], found[#found + 2], found[#found + 3] = id, body, crashes
        end
    end
end
for _, dead in ipairs(redis.call('zrangebyscore', leases, 0, now)) do
    if take_from('spop', taken_by(dead), 1) then redis.call('zrem', leases, dead) end
end
take_from('lpop', waiting, 0)
return found
"""
_ACKNOWLEDGE = """
for i = 4, #ARGV do
    if redis.call('srem', taken_by(holder), ARGV[i]) > 0 then
        redis.call('hdel', bodies, ARGV[i])
    end
end
"""
_COUNT = """
local running, abandoned = 0, 0
for _, who in ipairs(redis.call('zrange', leases, 0, -1)) do
    local count = redis.call('scard', taken_by(who))
    if tonumber(redis.call('zscore', leases, who)) > now then running = running + count
    else abandoned = abandoned + count end
end
local first = redis.call('lindex', waiting, 0)
local body = first and redis.call('hget', bodies, first) or ''
return {redis.call('llen', waiting) + abandoned, running, string.sub(body, -60)}
"""


def _cause_of(error: Exception) -> str:
    # A pipeline's error quotes its command, and so a job.
    text = str(error).rpartition("of pipeline caused error: ")[2]
    text = re.split(r"\n|, with args| script: ", text)[0][:200].rstrip(".")
    if isinstance(error, redis.exceptions.OutOfMemoryError):
        return f"{text}. It is full: let workers empty it, or raise its maxmemory."
    if isinstance(error, redis.ReadOnlyError):
        return f"{text}. Point the DSN at the primary."
    if isinstance(error, redis.ResponseError):
        return f"{text}. It must be a single server, whose user may run scripts on dramatiq* keys."
    return f"{text}. Check that it is running, and check the DSN's host and credentials."


class RedisBroker(stock.RedisBroker):
    def __init__(self, queue: Queue) -> None:
        assert queue.server
        self.queue = queue
        server = queue.server
        client = redis.Redis(
            host=server.host,
            port=server.port,
            db=int(server.space),
            username=server.username,
            password=server.password,
            ssl=server.tls,
            ssl_check_hostname=server.verify_peer,
            ssl_cert_reqs="required" if server.verify_peer else "none",
            ssl_ca_certs=server.ca_file,
            ssl_certfile=server.cert_file,
            ssl_keyfile=server.key_file,
            socket_connect_timeout=2,
            socket_timeout=4,
            # From version 8 the default is 100. Threads bound the connections.
            max_connections=2**31,
            # A script that is sent again after a cut would publish or take twice.
            retry=Retry(NoBackoff(), 0),
        )
        super().__init__(client=client, middleware=[], maintenance_chance=0)  # type: ignore[no-untyped-call]
        self._own_scripts: dict[str, Any] = {}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            # After a failover, the open connections may lead to what is now a replica.
            self.client.connection_pool.disconnect(inuse_connections=False)
            raise Unavailable(
                f"Redis at {self.queue.server} cannot be used: {_cause_of(error)}"
            ) from error

    def run(self, script: str, holder: str, lease: float, *arguments: Any) -> Any:
        if script not in self._own_scripts:
            self._own_scripts[script] = self.client.register_script(_PRELUDE + script)
        with self._reaching():
            return self._own_scripts[script](args=[self.queue.stored_as, holder, lease, *arguments])

    def publish(self, jobs: Sequence[Outgoing]) -> None:
        # Dramatiq's own call lists each sender for ever under its id, so all share one.
        head: list[Any] = [
            "enqueue",
            int(time.time() * 1000),
            self.queue.stored_as,
            "shop",
            0,
            0,
            0,
            0,
        ]
        with self._reaching():
            target = self.client.pipeline(transaction=False) if len(jobs) > 1 else self.client
            for job in jobs:
                # A job can be published twice, and one copy's end must not delete the other.
                key = f"{job.id}/{os.urandom(4).hex()}"
                self.scripts["dispatch"]([self.namespace], [*head, key, job.body], target)
            if isinstance(target, redis.client.Pipeline):
                target.execute()

    def counts(self) -> QueueCounts:
        waiting, running, tail = self.run(_COUNT, "", 0)
        if sent := re.search(rb'"message_timestamp":(\d+)', tail):
            return QueueCounts(waiting, 0, running, max(0, time.time() - int(sent[1]) / 1000))
        return QueueCounts(waiting, 0, running, None if waiting else 0)

    def try_a_write(self) -> None:
        self.run(_TRY_A_WRITE, "", 0)

    def memory(self) -> Memory:
        with self._reaching():
            facts: Any = self.client.info("memory")
        limit = facts.get("maxmemory")
        return Memory(
            share_used=facts["used_memory"] / limit if limit else 0,
            # The volatile policies only evict keys that expire, and ours do not.
            may_evict=str(facts.get("maxmemory_policy")).startswith("allkeys"),
        )

    def risk_of_loss(self) -> str | None:
        try:
            with self._reaching():
                facts: Any = self.client.info("persistence")
            if not facts.get("aof_enabled"):
                return "A restart would lose them. Set its appendonly to yes"
            if self.memory().may_evict:
                return "It may evict them. Set its maxmemory-policy to noeviction"
        except Unavailable:
            return (
                "It does not say whether it would keep them. Check that it is up, and allows INFO"
            )
        return None

    def delayed_by_dramatiq(self) -> int:
        return int(self.run("return redis.call('hlen', waiting .. '.DQ.msgs')", "", 0))

    def subscribe(self) -> "RedisSubscription":
        return RedisSubscription(self)


class RedisSubscription:
    def __init__(self, broker: RedisBroker) -> None:
        self._run = broker.run
        self._holder = new_id()
        self._terms = broker.queue.terms
        self._renew_at = 0.0

    def take(self, limit: int) -> list[Claim]:
        found = self._run(_RENEW + _TAKE, self._holder, self._terms.length, limit, TAKE_BYTES)
        self._renew_at = time.monotonic() + self._terms.renew_every
        # A token each, as two may be copies of one job, and only one may checkpoint.
        return [
            Claim(
                body,
                new_token(),
                origin=origin_from(key.partition(b"/")[0]),
                crashes=crashes,
                receipt=key,
            )
            for key, body, crashes in zip(found[::3], found[1::3], found[2::3], strict=True)
        ]

    def acknowledge(self, claims: Sequence[Claim]) -> None:
        self._run(_ACKNOWLEDGE, self._holder, 0, *(claim.receipt for claim in claims))

    def keep_alive(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._run(_RENEW, self._holder, self._terms.length)
            self._renew_at = time.monotonic() + self._terms.renew_every

    def close(self) -> None:
        with suppress(Unavailable):
            self._run(_RENEW, self._holder, 0)
