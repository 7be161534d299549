"""A local SMTP server that prints what it gets. It defers one address once, and refuses another."""

import signal
import socket
import sys
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session


class Catcher:
    def __init__(self) -> None:
        self.delivered: list[str] = []
        self._first_answers = {
            "busy@example.com": "451 4.7.1 Busy, try again later",
            "full@example.com": "552 5.2.2 Mailbox full",
        }

    async def handle_RCPT(
        self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if refusal := self._first_answers.pop(address, None):
            print(f"  [mail server] {address}: {refusal}", flush=True)
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        message = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        self.delivered += envelope.rcpt_tos
        print(f"  [mail server] {', '.join(envelope.rcpt_tos)}: {message['Subject']}", flush=True)
        return "250 Accepted"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def start(port: int) -> Controller:
    controller = Controller(Catcher(), hostname="127.0.0.1", port=port)
    controller.start()
    return controller


if __name__ == "__main__":
    start(int(sys.argv[1]))
    signal.pause()
