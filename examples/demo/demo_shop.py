"""The demo's shop, in a folder of its own, whatever settings this machine has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
_SETTINGS = ("APP_ENV", "DATABASE_URL", "MESSENGER_", "SHOP_", "MAILER_", "MAILING_", "DEFAULT_")
_MODULES = ("search_index.py", "thumbnails.py")


class DemoShop:
    def __init__(self, folder: Path, mail_port: int, web_port: int = 8000) -> None:
        self.folder = folder
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)
        }
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        shutil.copytree(HERE / "templates", folder / "templates", dirs_exist_ok=True)
        for name in (
            "products.csv",
            "supplier-stock.csv",
            "supplier-prices.csv",
            "orders.csv",
            *_MODULES,
        ):
            shutil.copy(HERE / name, folder)
        (folder / ".env").write_text(
            "MESSENGER_TRANSPORT_DSN=sql://default?redeliver_timeout=5\n"
            "SHOP_MODULES=shop.catalog,search_index,thumbnails\n"
            "SHOP_KEEP_DAYS=1\n"
            "APP_ENV=dev\n"
            "MESSENGER_RETRY_DELAYS=0.5,1,2\n"
            f"MAILER_DSN=smtp://127.0.0.1:{mail_port}\n"
            "MAILER_FROM=Demo shop <shop@example.com>\n"
            f"DEFAULT_URI=http://127.0.0.1:{web_port}\n"
        )

    def run(self, command: str, stdin: str = "", may_fail: bool = False) -> None:
        print(f"\n$ shop {command}", flush=True)
        self._python("-m", "shop", *command.split(), stdin=stdin, may_fail=may_fail)

    def place_orders(self) -> None:
        print("\n$ python place_orders.py", flush=True)
        self._python(str(HERE / "place_orders.py"))

    def evaluate(self, expression: str) -> str:
        """It begins with the name of a module."""
        code = f"import {expression.partition('.')[0]}; print({expression})"
        print(f"\n$ python -c '{code}'", flush=True)
        with self._start("-c", code) as process:
            value = process.communicate()[0].strip()
        print(value, flush=True)
        return value

    def kill_a_worker_at(self, words: str) -> None:
        print("\n$ shop consume", flush=True)
        with self._start("-m", "shop", "consume", "--time-limit", "60") as worker:
            for line in worker.stdout:
                print(line, end="", flush=True)
                if words in line:
                    worker.kill()
                    print(f"\n$ kill -9 {worker.pid}", flush=True)

    def _start(self, *arguments: str) -> subprocess.Popen[str]:
        command = [sys.executable, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, text=True
        )

    def _python(self, *arguments: str, stdin: str = "", may_fail: bool = False) -> None:
        command = [sys.executable, *arguments]
        subprocess.run(
            command, cwd=self.folder, env=self.environment, input=stdin.encode(), check=not may_fail
        )
