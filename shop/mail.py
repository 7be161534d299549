"""Mail that arrives once, and mailings."""

from shop.actors.mail.composing import compose
from shop.actors.mail.connecting import oauth_token
from shop.actors.mail.delivery import MailSent, send, send_now
from shop.actors.mail.suppression import is_suppressed, suppress, unsuppress
from shop.actors.mailings.launching import start_mailing
from shop.actors.mailings.records import Mailing, cancel_mailing, find_mailing
from shop.actors.mailings.resuming import resume_mailing

__all__ = [
    "MailSent",
    "Mailing",
    "cancel_mailing",
    "compose",
    "find_mailing",
    "is_suppressed",
    "oauth_token",
    "resume_mailing",
    "send",
    "send_now",
    "start_mailing",
    "suppress",
    "unsuppress",
]
