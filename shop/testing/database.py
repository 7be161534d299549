"""The fixture's own database: the real tables, in a scratch file, on a clock that can jump."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from shop.db import tables
from shop.db.database import Database
from shop.db.urls import open_engine

_JULIAN_DAY_OF_1970 = 2440587.5


class ScratchDatabase(Database):
    def __init__(self) -> None:
        # Only the fixture moves it, so that jobs run in the same order every time.
        self.moment = time.time()
        self._folder = TemporaryDirectory(prefix="shop-jobs-")
        engine = open_engine(
            sa.URL.create("sqlite", database=str(Path(self._folder.name, "jobs.db")))
        )
        sa.event.listen(engine, "connect", self._set_up)
        super().__init__(engine)
        tables.metadata.create_all(engine)
        self.note_migrated()

    def _set_up(self, driver: Any, _record: Any) -> None:
        driver.execute("PRAGMA synchronous = OFF")
        driver.execute("PRAGMA journal_mode = WAL")
        driver.create_function("julianday", 1, lambda _: self.moment / 86400 + _JULIAN_DAY_OF_1970)

    def close(self) -> None:
        self.engine.dispose()
        self._folder.cleanup()
