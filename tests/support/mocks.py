"""Local SMTP and HTTP servers."""

import asyncio
import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.servers import free_port


class Mailbox:
    def __init__(self):
        self.envelopes = []
        self.peers = set()
        # For an address, the answers to give before it is accepted.
        self.answers = {}
        self.seconds_for_each = 0
        self.hang_up = False
        # The answer to each mail past that many.
        self.quota = None
        self.seconds_for_a_recipient = 0
        self.names = set()
        # The answer to every recipient, the sender too.
        self.for_everyone = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.names.add(session.host_name)
        await asyncio.sleep(self.seconds_for_a_recipient)
        if answer := vars(envelope).setdefault("for_everyone", self.for_everyone):
            return answer
        if self.answers.get(address):
            return self.answers[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        await asyncio.sleep(self.seconds_for_each)
        if self.quota and len(self.envelopes) >= self.quota[0]:
            return self.quota[1]
        self.envelopes.append(envelope)
        self.peers.add(session.peer)
        if self.hang_up:
            asyncio.get_running_loop().call_soon(server.transport.close)
        return "250 Queued as 7"

    @property
    def recipients(self):
        return sorted(address for each in self.envelopes for address in each.rcpt_tos)

    @property
    def messages(self):
        return [
            message_from_bytes(each.original_content, policy=policy.default)
            for each in self.envelopes
        ]


@contextmanager
def smtp_server(mailbox=None, **options):
    mailbox = mailbox or Mailbox()
    controller = Controller(
        mailbox, hostname="127.0.0.1", port=free_port(), ready_timeout=30, **options
    )
    controller.start()
    mailbox.address = f"127.0.0.1:{controller.port}"
    try:
        yield mailbox
    finally:
        controller.stop()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def do_GET(self):
        self.send_response(self.server.answers.pop(0) if self.server.answers else 200)
        self.end_headers()
        self.wfile.write(self.server.page)

    def log_message(self, *_):
        pass


@contextmanager
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.posts, server.answers, server.page = [], [], b""
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
