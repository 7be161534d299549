import ipaddress
import socket
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

import shop
from webhooks.models import Endpoint


def post(endpoint: Endpoint, event_id: str, body: str) -> httpx.Response:
    url, now = httpx.URL(endpoint.url), datetime.now(UTC)
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(endpoint.secret).sign(event_id, now, body),
    }
    host = url.raw_host.decode()
    # To the address that was checked, as a second look-up could give another.
    target = url.copy_with(host=_address_of(host, endpoint.may_be_private))
    options = {"content": body, "headers": headers, "extensions": {"sni_hostname": host}}
    # As a stream, so that the answer's body is never read.
    with (
        httpx.Client(timeout=15, trust_env=False) as client,
        client.stream("POST", target, **options) as answer,
    ):
        return answer


def _address_of(host: str, may_be_private: bool) -> str:
    address = socket.getaddrinfo(host, None, flags=socket.AI_ADDRCONFIG)[0][4][0]
    if not (may_be_private or ipaddress.ip_address(address).is_global):
        raise shop.UserFacingError("The endpoint has a private address, which it is not allowed.")
    return address
