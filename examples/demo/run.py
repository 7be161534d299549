"""`make run`: the demo shop under supervisord, with its back office, until Ctrl-C."""

import argparse
import secrets
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mail_catcher
from demo_shop import HERE, DemoShop

PROGRAMS = """
[program:back_office]
command=shop serve --port {web_port}
directory=%(here)s
redirect_stderr=true
stdout_logfile=%(here)s/back_office.log

[program:mail_catcher]
command={catcher} {mail_port}
priority=1
redirect_stderr=true
stdout_logfile=%(here)s/mail.log
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    web_port, mail_port = parser.parse_args().port, mail_catcher.free_port()
    password = secrets.token_urlsafe(12)
    with TemporaryDirectory(prefix="shop-demo-") as name:
        shop = DemoShop(folder := Path(name), mail_port, web_port)
        shop.run("migrate")
        shop.run("import products products.csv")
        shop.run("admin create admin --super --password-stdin", stdin=password)
        shop.place_orders()
        catcher = shlex.join([sys.executable, str(HERE / "mail_catcher.py")]).replace("%", "%%")
        (folder / "supervisord.conf").write_text(
            (HERE.parents[1] / "supervisord.conf").read_text()
            + PROGRAMS.format(web_port=web_port, mail_port=mail_port, catcher=catcher)
        )
        print(
            f"\nBack office: http://127.0.0.1:{web_port}/admin/\nName:        admin\n"
            f"Password:    {password}\nLogs, caught mail and sample files: {folder}\n"
            "Ctrl-C stops everything, and deletes that folder.\n",
            flush=True,
        )
        command = [sys.executable, "-m", "supervisor.supervisord", "-c", "supervisord.conf"]
        with subprocess.Popen(command, cwd=folder, env=shop.environment) as supervisord:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: supervisord.terminate())


if __name__ == "__main__":
    main()
