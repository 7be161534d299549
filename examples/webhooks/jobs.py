import base64
import json
import secrets
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from sqlalchemy import select, update

import shop
from webhooks.models import Endpoint
from webhooks.posting import post

DOWN = (429, 502, 503, 504)


def subscribe(url: str, may_be_private: bool = False) -> Endpoint:
    """Give the partner its `secret`."""
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    with shop.transaction() as session:
        session.add(endpoint := Endpoint(url=url, secret=secret, may_be_private=may_be_private))
    return endpoint


def publish(kind: str, data: dict[str, Any]) -> None:
    """Inside `shop.transaction()`, the event is sent only if that commits."""
    body = json.dumps({"type": kind, "timestamp": datetime.now(UTC).isoformat(), "data": data})
    with shop.transaction() as session:
        endpoints = session.scalars(select(Endpoint.id).filter_by(is_on=True)).all()
        deliver.send_many((each, kind, body) for each in endpoints)


@shop.actor(
    describe="Send {kind} to endpoint {endpoint_id}",
    in_order=["endpoint_id"],
    per=["endpoint_id"],
    retry_on=httpx.HTTPStatusError,
    retry_delays=[5, 300, 1800, 7200, 18000],
    retry_for=timedelta(days=3),
    time_limit=timedelta(minutes=1),
)
def deliver(endpoint_id: int, kind: str, body: str) -> None:
    with shop.transaction() as session:
        endpoint = session.get(Endpoint, endpoint_id)
    if endpoint is None or not endpoint.is_on:
        return
    try:
        # The job's id is the same at each attempt, so the partner can tell a repeat.
        answer = post(endpoint, shop.current_job().id, body)
    except (httpx.TransportError, OSError) as error:
        raise shop.Snooze(300, whole_key=True) from error
    if answer.status_code == httpx.codes.GONE:
        with shop.transaction() as session:
            session.execute(update(Endpoint).filter_by(id=endpoint_id).values(is_on=False))
    elif answer.status_code in DOWN:
        asked = answer.headers.get("Retry-After", "")
        seconds = min(max(1, int(asked)), 3600) if asked.isdecimal() else 300
        raise shop.Snooze(seconds, whole_key=True)
    else:
        answer.raise_for_status()
