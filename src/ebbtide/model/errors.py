"""Failures that are reported as a sentence, never as a traceback."""


class EbbtideError(Exception):
    """A failure whose message names the cause."""


class BadInput(EbbtideError):
    """The request or file is wrong, and sending it again will not help."""


class NotFound(BadInput):
    """No pool, worker or event has that name."""


class Draining(EbbtideError):
    """This worker is being stopped, and must take no more work."""


class CannotStart(EbbtideError):
    """A fleet cannot start a worker with these settings, though it might with others."""


class NotReady(EbbtideError):
    """The controller cannot do this at the moment. It is safe to try again."""


def describe(error: BaseException) -> str:
    """One line about any exception, for a log or a status."""
    text = " ".join(str(error).split())
    return text[:500] or type(error).__name__
