"""Whose trouble a mail server's answer is: our account's, one mailbox's, or the mail's."""

import re
from typing import NamedTuple

from shop.errors import Refused, ShopError, UserFacingError

# Enhanced codes of RFC 3463, and the words of providers that give none.
_OF_OUR_ACCOUNT = re.compile(
    r"\b[45]\.4\.5\b|\b5\.7\.(30|57|139|232|233|705)\b|helo command rejected|throttl"
    r"|(sending|daily|hourly|monthly|submission|relay|messages?|connections?|account)"
    r"[\w -]{0,20}(quota|limit|rate)|credits exceeded|rate.?limit|too many (messages|e?mails)",
    re.IGNORECASE,
)
_OF_THE_RECIPIENT_OR_THE_MAIL = re.compile(
    r"\b[45]\.(2\.[123]|3\.4|5\.3)\b|mailbox|size|too (big|large)|receiving", re.IGNORECASE
)
_NO_SUCH_MAILBOX = re.compile(
    r"^#?5\.1\.(1|2|3|6|10)\b|no such (user|mailbox|recipient)|(user|recipient) (unknown|not found)"
    r"|unknown (user|recipient)|invalid (recipient|mailbox)|(account|mailbox|user).{0,40}not exist",
    re.IGNORECASE,
)
_OF_US = re.compile(r"^#?5\.7\.|sender|spam|block|relay(ing)? (access )?denied", re.IGNORECASE)
_ADDRESS = re.compile(r"""[^\s<>()\[\],;:]*@[^\s<>()\[\],;]*""")


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("…", text[:1000])


class MailDeferred(ShopError, UserFacingError):
    """A later attempt may succeed."""

    smtp_code = 0


class MailRefused(Refused):
    smtp_code = 0


class ServerTrouble(MailDeferred):
    """The server would treat any other mail the same. Its text holds no address."""

    def __init__(self, text: str, smtp_code: int = 0) -> None:
        super().__init__(text if without_addresses(text) == text else without_addresses(text))
        self.smtp_code = smtp_code


class NoSuchMailbox(MailRefused):
    """Of every recipient that was refused."""


class SmtpReply(NamedTuple):
    code: int
    text: str

    @classmethod
    def of(cls, code: int, text: bytes | str) -> "SmtpReply":
        words = text if isinstance(text, str) else text.decode(errors="replace")
        return cls(code, " ".join(words.split()))

    def __str__(self) -> str:
        return f"{self.code} {self.text}"

    @property
    def is_about_our_account(self) -> bool:
        words = _ADDRESS.sub("", self.text[:1000])
        return self.code in (421, 454, 530, 534, 535) or bool(
            _OF_OUR_ACCOUNT.search(words) and not _OF_THE_RECIPIENT_OR_THE_MAIL.search(words)
        )

    @property
    def says_no_such_mailbox(self) -> bool:
        """As the answer to a recipient."""
        words = _ADDRESS.sub("", self.text[:1000])
        return self.code >= 500 and bool(
            _NO_SUCH_MAILBOX.search(words) and not _OF_US.search(words)
        )
