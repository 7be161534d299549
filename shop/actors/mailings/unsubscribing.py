"""The signed link by which a recipient leaves. It holds the digest, and never the address."""

import re
import secrets

import sqlalchemy as sa
from itsdangerous import BadSignature, Signer

from shop.config import Config
from shop.db.dialects import insert_missing
from shop.db.tables import settings
from shop.errors import ConfigurationError
from shop.host.runtime import Runtime
from shop.host.settings import setting_of
from shop.host.transactions import transaction

TOKEN = "_signed_address"
# In the database: workers may not have the app's SECRET_KEY, and links must outlive its rotation.
_SECRET = "UNSUBSCRIBE_SECRET"


def unsubscribe_path(config: Config) -> str:
    typed = config.get("SHOP_UNSUBSCRIBE_PATH") or "/shop-unsubscribe"
    if not re.fullmatch(r"/?[\w.-]+(/[\w.-]+)*/?", typed, re.ASCII):
        raise ConfigurationError(
            f'SHOP_UNSUBSCRIBE_PATH is "{typed}". Give a path, as in /unsubscribe.'
        )
    return "/" + typed.strip("/")


def url_template(config: Config) -> str:
    return f"{config.default_uri}{unsubscribe_path(config)}/{{{{ {TOKEN} }}}}"


def signer_for(runtime: Runtime) -> Signer:
    if (secret := setting_of(runtime, _SECRET)) is None:
        with transaction() as session:
            connection = session.connection()
            fresh = {"name": _SECRET, "value": secrets.token_hex(32)}
            connection.execute(insert_missing(connection, settings).values(fresh))
            stored = sa.select(settings.c.value).filter_by(name=_SECRET).with_for_update()
            secret = connection.execute(stored).scalar_one()
    return Signer(secret, salt="unsubscribe")


def key_in(runtime: Runtime, token: str) -> str | None:
    """None unless we have signed it."""
    try:
        is_in_use = setting_of(runtime, _SECRET) is not None
        return signer_for(runtime).unsign(token).decode() if is_in_use else None
    except BadSignature:
        return None
