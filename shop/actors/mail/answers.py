"""A mail server's answers. Whose trouble one is follows from what else the server does."""

import hashlib
import re
from typing import NamedTuple

from shop.errors import Refused, ShopError, UserFacingError

# Enhanced codes of RFC 3463, and the words of providers that give none.
_NO_SUCH_MAILBOX = re.compile(
    r"^#?5\.1\.(1|2|3|6|10)\b|no such (user|mailbox|recipient)|(user|recipient) (unknown|not found)"
    r"|unknown (user|recipient)|invalid (recipient|mailbox)|(account|mailbox|user).{0,40}not exist",
    re.IGNORECASE,
)
_OF_SOMETHING_ELSE = re.compile(
    r"^#?5\.7\.|sender|spam|block|full|quota|storage|exceed", re.IGNORECASE
)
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
    def says_no_such_mailbox(self) -> bool:
        """As the answer to a recipient."""
        words = _ADDRESS.sub("", self.text[:1000])
        # 552 means that there is no room, whatever comes after it.
        is_final = self.code >= 500 and self.code != 552
        return is_final and bool(
            _NO_SUCH_MAILBOX.search(words) and not _OF_SOMETHING_ELSE.search(words)
        )

    @property
    def gist(self) -> str:
        """The same for different mails, though it may quote an address, an id or a time."""
        words = re.sub(r"\S*[\d@]\S*", "", self.text[:1000]).split()
        return hashlib.sha256(ascii((self.code, words[:8])).encode()).hexdigest()
