"""Acting once on a form that is sent twice. Both clicks land on the one result.

A form is known by its values and by a mark that each rendering of a page gets. A program that
posts without that mark is acted on every time.
"""

import hashlib
import json
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from flask import redirect, request
from werkzeug.wrappers import Response

from shop.admin.language import _
from shop.admin.pages import ADMIN_KEY, pending_notices, replace_notices, tell
from shop.db.database import Database
from shop.db.dialects import insert_missing, now
from shop.db.tables import clicks
from shop.errors import ShopError
from shop.host.runtime import current_runtime

# Only a double click or a lost answer sends one rendering twice.
_REMEMBERED_FOR = 120
# After that long, the process that was acting is taken for dead.
_ACTING_FOR = 600
_WAIT_FOR_THE_FIRST = 90
_c = clicks.c


def digest_of(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def form_identity() -> str | None:
    if "once" not in request.form:
        return None
    fields = sorted(each for each in request.form.items(multi=True) if each[0] != "csrf_token")
    files = []
    for upload in request.files.values():
        files.append(hashlib.file_digest(upload.stream, "sha256").hexdigest())  # type: ignore[call-overload]
        upload.stream.seek(0)
    return digest_of(fields, files)


def act_once(identity: str | None, act: Callable[[], Any], seconds: float = _REMEMBERED_FOR) -> Any:
    """Only a redirect counts as a result. After an error or a preview, a form acts again."""
    if identity is None:
        return act()
    database = current_runtime().database
    key = digest_of(request.environ[ADMIN_KEY].id, request.endpoint, request.view_args, identity)
    if earlier := _result_or_the_turn(database, key):
        replace_notices(earlier["notices"])
        tell(_("This was sent twice, and was acted on once."), "busy")
        return redirect(earlier["location"], 303)
    ending: Any = sa.delete(clicks)
    try:
        response = act()
        if isinstance(response, Response) and response.status_code == 303:
            result = json.dumps({"location": response.location, "notices": pending_notices()})
            ending = sa.update(clicks).values(result=result, expires_at=now() + seconds)
        return response
    finally:
        database.atomically(lambda connection: connection.execute(ending.where(_c.id == key)))


def _result_or_the_turn(database: Database, key: str) -> Any:
    def look(connection: sa.Connection) -> tuple[bool, str | None]:
        connection.execute(sa.delete(clicks).where(_c.id == key, _c.expires_at < now()))
        ours = insert_missing(connection, clicks).values(id=key, expires_at=now() + _ACTING_FOR)
        is_first = connection.execute(ours).rowcount == 1
        return is_first, connection.scalar(sa.select(_c.result).where(_c.id == key))

    give_up_at = time.monotonic() + _WAIT_FOR_THE_FIRST
    while time.monotonic() < give_up_at:
        is_first, result = database.atomically(look)
        if is_first or result:
            return result and json.loads(result)
        time.sleep(0.2)
    raise ShopError(_("Your first click is still being acted on. Look again in a moment."))
