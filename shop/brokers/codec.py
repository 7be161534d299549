"""A job as bytes: Dramatiq's JSON message.

Decoding trusts nothing. It gives plain data or `Unreadable`. A message's options
are data for the host's middleware, and never choose what runs.
"""

import hashlib
import json
import os
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from shop.db.tables import NAME_LENGTH
from shop.errors import InvalidJob, Unreadable

MAX_BYTES = 15 * 2**20
# A body up to this size takes little memory to decode, whatever it holds.
SMALL_BYTES = 2**20
MAX_DEPTH = 32
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
ACTOR_NAME = re.compile(rf"[\w.<>:/-]{{1,{NAME_LENGTH}}}")
# A job's id is found in this much of the end of its body.
TAIL_BYTES = 16384

# Among the options, since Dramatiq refuses a message with any other field than its own.
_PARAMETERS = "shop_parameters"
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID_AT_THE_END = re.compile(rf'"message_id": ?"({_UUID})", ?"message_timestamp": ?\d+}}$'.encode())
_HEAD = re.compile(rb'{"queue_name": ?"[^"\\]*", ?"actor_name": ?"[^"\\]*", ?')
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _refuse_constant(_name: str) -> None:
    raise ValueError


_from_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


class Envelope(NamedTuple):
    queue_name: str
    actor_name: str
    args: list[Any]
    kwargs: dict[str, Any]
    message_id: str
    options: dict[str, Any]
    # Milliseconds since 1970.
    message_timestamp: int
    # The names of the parameters that its actor had when it was sent, if the sender said.
    parameters: list[str] | None = None


_STORED = Envelope._fields[:-1]
_KINDS, _TEXT = [str, str, list, dict, str], {str}


def new_id() -> str:
    """A UUID of version 7. It begins with the time, so that new jobs share their index pages."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(9).hex()}"
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


def encode(envelope: Envelope) -> bytes:
    options, names = envelope.options, envelope.parameters
    fields = {
        "queue_name": envelope.queue_name,
        "actor_name": envelope.actor_name,
        "args": envelope.args,
        "kwargs": envelope.kwargs,
        "options": {**options, _PARAMETERS: names} if names else options,
        "message_id": envelope.message_id,
        "message_timestamp": envelope.message_timestamp,
    }
    try:
        body = _to_json(fields).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(
            f"The arguments of {envelope.actor_name}, or the options that a middleware added, "
            f"cannot be written as JSON: {error}."
        ) from None
    if len(body) > MAX_BYTES:
        raise InvalidJob(
            f"This job of {envelope.actor_name} takes {len(body) / 2**20:.1f} MB, and the limit "
            "is 15 MB. Store the data, and pass its id."
        )
    if _is_too_deep(body, envelope):
        raise InvalidJob(f"The arguments of {envelope.actor_name} are {TOO_DEEP}. Flatten them.")
    return body


def decode(body: bytes) -> Envelope:
    fields = _fields_of(body)
    *parts, options, sent_at = map(fields.get, _STORED)
    if [*map(type, parts)] != _KINDS:
        raise Unreadable("it does not have the shape of a job")
    if type(options) is not dict:
        raise Unreadable("its options are not an object")
    names = options.pop(_PARAMETERS, None)
    if names is not None and not (type(names) is list and _TEXT.issuperset(map(type, names))):
        raise Unreadable("it does not have the shape of a job")
    is_a_time = type(sent_at) is int and 0 < sent_at < 2**53
    envelope = Envelope._make((*parts, options, sent_at if is_a_time else 0, names))
    if _is_too_deep(body, envelope):
        raise Unreadable(f"it is {TOO_DEEP}")
    return envelope


def job_id_in(body: bytes) -> str:
    """Its `message_id`, if that is a UUID. Any other text could quote a customer in a log.

    A body with none gets an id that is made from its bytes, and so is the same each time.
    """
    if found := _ID_AT_THE_END.search(body[-100:]):
        return found[1].decode()
    tail = body[-TAIL_BYTES:]
    with suppress(Unreadable):
        stated = _fields_of(tail).get("message_id")
        if isinstance(stated, str) and re.fullmatch(_UUID, stated):
            return stated
    return str(UUID(bytes=hashlib.sha256(tail).digest()[:16], version=5))


def actor_named_in(body: bytes) -> str:
    """The actor's name in a body that may be broken, if it is fit to be shown."""
    try:
        # Decoding a large one may be just what kills a worker.
        name = _fields_of(body[:SMALL_BYTES]).get("actor_name")
    except Unreadable:
        found = re.search(rb'"actor_name": ?"([^"]+)"', body[:1000])
        name = found and found[1].decode(errors="replace")
    return name if isinstance(name, str) and ACTOR_NAME.fullmatch(name) else "unknown"


def readdressed(body: bytes, queue_name: str, actor_name: str, job_id: str) -> bytes:
    """A new job with the same arguments and options. They are not decoded, if that can be."""
    head, tail = _HEAD.match(body), _ID_AT_THE_END.search(body, max(0, len(body) - 100))
    fresh = Envelope(queue_name, actor_name, [], {}, job_id, {}, int(time.time() * 1000))
    if not (head and tail):
        address = {"queue_name": queue_name, "actor_name": actor_name, "message_id": job_id}
        return encode(decode(body)._replace(message_timestamp=fresh.message_timestamp, **address))  # type: ignore[arg-type]
    before, _, rest = encode(fresh).partition(b'"args":')
    return before + body[head.end() : tail.start()] + rest[rest.index(b'"message_id":') :]


def leading_ids_in(body: bytes) -> list[int]:
    """The whole numbers that the arguments begin with, in a body that may be broken."""
    found = re.search(rb'"args": ?\[((?:\d{1,9}[,\]] ?)+)', body[:1000])
    return [int(each) for each in re.findall(rb"\d+", found[1])] if found else []


def _fields_of(body: bytes) -> Any:
    if len(body) > MAX_BYTES:
        raise Unreadable("it is larger than 15 MB")
    try:
        fields = _from_json(body.decode())
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8") from None
    except ValueError:
        raise Unreadable("it is not JSON") from None
    except RecursionError:
        raise Unreadable(f"it is {TOO_DEEP}") from None
    if type(fields) is not dict:
        raise Unreadable("it does not have the shape of a job")
    return fields


def _is_too_deep(body: bytes, envelope: Envelope) -> bool:
    if body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return False
    level = [*envelope.args, *envelope.kwargs.values(), *envelope.options.values()]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for value in level
            if isinstance(value, list | dict)
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return any(isinstance(value, list | dict) for value in level)
