"""Errors that say where in a file a mistake is, and that can be logged without naming a device."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from radiofix.errors import RadiofixError


class QuotingError(RadiofixError):
    """A mistake whose message ends with the user's own text. A log gets only the `cause`."""

    def __init__(self, cause: str, quoted: str) -> None:
        super().__init__(cause, quoted)
        self.cause, self.quoted = cause, quoted

    def __str__(self) -> str:
        return f"{self.cause}: {self.quoted}"


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Puts the place in front of any error raised inside."""
    try:
        yield
    except QuotingError as error:
        raise QuotingError(f"{place}: {error.cause}", error.quoted) from None
    except (RadiofixError, msgspec.MsgspecError) as error:
        raise RadiofixError(f"{place}: {str(error).replace('`$.', '`')}") from None
    except UnicodeDecodeError:
        raise RadiofixError(f"{place}: this is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise RadiofixError(f"{place}: brackets are nested too deeply") from None
    except OSError as error:
        raise RadiofixError(f"{place}: {error.strerror or error}") from None


@contextmanager
def quoting(cause: str) -> Iterator[None]:
    """For errors that may name a device: a log gets this `cause` in their place."""
    try:
        yield
    except (RadiofixError, msgspec.MsgspecError) as error:
        raise QuotingError(cause, str(error).replace("`$.", "`")) from None
