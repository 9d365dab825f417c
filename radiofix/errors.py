"""The exceptions that users are meant to see."""


class RadiofixError(Exception):
    """A mistake in input or set-up. The message says what was wrong, where, and what to do."""


class UnavailableError(RadiofixError):
    """A server does not answer. Unlike a wrong password, this may pass, so a service tries again."""
