"""What the pages of imports and of exports share: the form, the limit, and whose a transfer is."""

from typing import Any

from flask import abort

from shop.actors.transfers import kinds, launching
from shop.actors.transfers.layouts import list_layouts
from shop.actors.transfers.records import Transfer, find_transfer, recent_transfers
from shop.actors.transfers.storage import IMPORT
from shop.admin.guard import the_admin
from shop.admin.language import _
from shop.admin.pages import Page, render
from shop.admin.throttle import admit
from shop.admin.uploads import (
    Upload,
)
from shop.errors import Refused
from shop.host.runtime import current_runtime

FORMATS = ("csv", "xlsx", "json", "xml")
ARCHIVES = {"": "", "zip": ".zip", "tar": ".tar", "gzip": ".gz", "bzip2": ".bz2"}
_LAUNCHES, _LAUNCH_SECONDS = 10, 600


class TooMany(Refused):
    pass


def count_launch() -> None:
    if not admit(
        current_runtime().database, f"transfers {the_admin().id}", _LAUNCHES, _LAUNCH_SECONDS
    ):
        raise TooMany(
            _("You have launched 10 imports and exports. The next can start within 10 minutes.")
        )


def recent(direction: str, most: int, skip: int = 0) -> list[Transfer]:
    admin = the_admin()
    return recent_transfers(direction, None if admin.is_super else str(admin.id), most, skip)


def form_page(
    direction: str, problem: Refused | None = None, upload: Upload | None = None
) -> tuple[str, int]:
    register: Any = kinds.imports if direction == IMPORT else kinds.exports
    page = Page.asked_for(10)
    html = render(
        f"{direction}.html",
        problem,
        kinds=current_runtime().modules.active(register),
        formats=FORMATS,
        archives=ARCHIVES,
        page=page,
        recent=recent(direction, page.most, page.skip),
        upload=upload,
        layouts=list_layouts(current_runtime()) if direction == IMPORT else (),
    )
    return html, 429 if isinstance(problem, TooMany) else 422 if problem else 200


def own_transfer(direction: str, transfer_id: int) -> Transfer:
    transfer, admin = find_transfer(transfer_id), the_admin()
    if transfer is None or transfer.direction != direction:
        abort(404)
    return transfer if admin.is_super or transfer.owner == str(admin.id) else abort(403)


def record_launch(draft: launching.Draft, **options: Any) -> int:
    draft["options"] |= options | {"by": the_admin().name}
    return launching.record(draft, str(the_admin().id))
