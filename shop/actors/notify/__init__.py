"""Chat and SMS messages. A job carries its channel's name, and never the URL."""

from shop.actors.notify import channels
from shop.actors.notify.channels import checked_urls
from shop.config import variable_part
from shop.errors import Refused, ShopError, UserFacingError, unknown_name
from shop.host.runtime import current_runtime
from shop.sending.actors import actor
from shop.texts import Text

_PREFIX = "SHOP_CHANNEL_"


class NotDelivered(ShopError, UserFacingError):
    pass


def notify(channel: str, text: str, to: str | None = None) -> None:
    """Queue a message for the Apprise URL in `SHOP_CHANNEL_<CHANNEL>`. `to` adds a target."""
    _urls_of(channel, to)
    if not text.strip():
        raise Refused("The message is empty.")
    deliver.send(channel, text, to)


@actor(actor_name="shop.notify.deliver")
def deliver(channel: str, text: str, to: str | None = None) -> None:
    if not channels.post(_urls_of(channel, to), text):
        raise NotDelivered(
            Text('The service of the channel "{}" did not accept the message.', channel)
        )


deliver.describe = lambda given: Text("Message on the channel {}", given["channel"])


def _urls_of(channel: str, to: str | None) -> list[str]:
    config = current_runtime().config
    variable = _PREFIX + variable_part(channel)
    if not config.get(variable):
        names = [name for name in config.names_starting(_PREFIX) if config.get(name)]
        known = [name.removeprefix(_PREFIX).lower() for name in names]
        raise Refused(
            Text("{} Set {} to an Apprise URL.", unknown_name("channel", channel, known), variable)
        )
    return checked_urls(config, variable, to)
