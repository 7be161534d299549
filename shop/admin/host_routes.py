"""Sharing a prefix with a host that has pages of its own there.

Each of our pages has its usual path, and a second one under `/shop-jobs`. Where the host
has a route for a usual path, the host gets the request, and our links use the second paths.
"""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from flask import Flask, request
from werkzeug.exceptions import HTTPException
from werkzeug.routing import Map, Rule

BLUEPRINT = "shop_admin"
# Our key in the app's extensions.
MOUNT = "shop.admin"
SECOND_PREFIX = "/shop-jobs"
# The default that tells a page's two rules apart.
IS_SECOND = "_is_second"


def _is_usual(rule: Rule | None) -> bool:
    return rule is not None and (rule.defaults or {}).get(IS_SECOND) is False


class HostRoutes:
    """Made with the app, and filled at first use, as a host may add its routes after ours."""

    def __init__(self, app: Flask, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    @cached_property
    def _map(self) -> Map:
        whole = self._app.url_map
        rules = [
            rule.empty()
            for rule in whole.iter_rules()
            if not rule.endpoint.startswith(f"{BLUEPRINT}.")
            # A catch-all of the whole site, as for a CMS's pages, claims nothing here.
            and (not rule.arguments or (self._prefix and rule.rule.startswith(self._prefix)))
        ]
        return Map(
            rules,
            default_subdomain=whole.default_subdomain,
            strict_slashes=whole.strict_slashes,
            converters=whole.converters,
            host_matching=whole.host_matching,
        )

    @cached_property
    def claims_a_page(self) -> bool:
        adapter = self._map.bind("localhost")
        return any(
            adapter.test(re.sub("<.*?>", "1", rule.rule), method)
            for rule in filter(_is_usual, self._app.url_map.iter_rules())
            for method in ("GET", "POST")
        )

    def pass_request_on(self, _app: Flask, **_details: Any) -> None:
        """Before any `before_request` function, so that the host's own run for its page."""
        if _is_usual(request.url_rule) and self.claims_a_page:
            with suppress(HTTPException):
                rule, values = self._map.bind("localhost").match(
                    request.path, request.method, return_rule=True
                )
                request.url_rule, request.view_args = rule, dict(values)
