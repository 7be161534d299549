"""A real S3 server and a real SFTP server, on the loopback."""

import asyncio
import logging
import threading
from contextlib import contextmanager

import asyncssh

PASSWORD = "p@ss-secret"


@contextmanager
def s3_server():
    """Gives the environment that leads fsspec to it. It has the bucket `files`."""
    import httpx
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    try:
        httpx.post(f"{url}/moto-api/reset")
        httpx.put(f"{url}/files").raise_for_status()
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": "tests",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.stop()


class _Login(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("shop", PASSWORD)


@contextmanager
def sftp_server(folder):
    """Gives its host and port."""
    logging.getLogger("asyncssh").setLevel(logging.ERROR)
    loop = asyncio.new_event_loop()

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=_Login,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(folder)),
        )

    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"127.0.0.1:{server.get_port()}"
    finally:
        loop.call_soon_threadsafe(server.close)
