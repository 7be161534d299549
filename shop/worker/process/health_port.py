"""`GET /healthz`, for a container's probe. The parent process uses it, so it needs no library."""

import json
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any


def serve_health(host: str, port: int, find_problem: Callable[[], str | None]) -> None:
    """Answers from a thread, for as long as the process lives."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/healthz":
                return self.send_error(404)
            problem = find_problem()
            body = {"status": "stuck", "problem": problem} if problem else {"status": "ok"}
            self.send_response(503 if problem else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(json.dumps(body).encode())

        do_HEAD = do_GET

        def log_message(self, *_details: Any) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_details: Any) -> None:
            """A probe that hangs up is not worth a traceback."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise SystemExit(
            f"Error: The health port {host}:{port} cannot be opened: {error.strerror}. "
            "Choose another with --health-port or --health-host."
        ) from None
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
