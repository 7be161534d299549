"""One address: whether it gets mailings, and forgetting it. It is posted, to stay out of logs."""

from typing import Any

from flask import abort, request

from shop.actors.forget.erasing import forget_person
from shop.actors.mail import suppression
from shop.actors.mail.addresses import required_address
from shop.admin.guard import audit, back_to, the_admin
from shop.admin.language import _
from shop.admin.mailing_views import RESOURCE
from shop.admin.pages import render, tell
from shop.errors import Refused
from shop.host.runtime import current_runtime


def _page(address: str = "", plan: Any = None, problem: Refused | None = None) -> str:
    with current_runtime().database.read() as connection:
        count = suppression.count_suppressed(connection)
    found = suppression.find_suppression(address)
    return render("people.html", problem, count=count, address=address, found=found, plan=plan)


def people() -> str:
    return _page()


def look_up_person() -> Any:
    try:
        address = required_address(request.form.get("address", ""))
    except Refused as problem:
        return _page(problem=problem.about("address")), 422
    if "plan" not in request.form:
        return _page(address)
    if not the_admin().may(RESOURCE, "delete"):
        abort(403)
    return _page(address, forget_person(current_runtime(), address, dry_run=True))


def suppress_person() -> Any:
    address = request.form.get("address", "")
    if request.form.get("suppressed") == "1":
        suppression.suppress(address)
        tell(_("This address gets no more mailings."))
    else:
        suppression.unsuppress(address)
        tell(_("This address can get mailings again."))
    audit("changed a suppression")
    return back_to("people")


def forget() -> Any:
    result = forget_person(current_runtime(), request.form.get("address", ""), dry_run=False)
    audit("erased a person")
    tell(_("Places that the address was erased from: %(count)s.", count=result.erased.total()))
    if result.left:
        tell(_("Places that still hold it, or may: %(count)s.", count=len(result.left)), "warning")
    return back_to("people")
