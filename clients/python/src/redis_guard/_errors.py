"""What can go wrong, and which of Redis's errors pass by themselves."""

import logging

from redis import exceptions

log = logging.getLogger("redis_guard")

_PASSING = ("NOREPLICAS", "MISCONF", "BUSY", "UNBLOCKED", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN")


class GuardError(Exception):
    """Redis refused a request for good. Also the base of Guard's other errors."""


class Unavailable(GuardError):
    """No value, and the caller must not go to the origin: degrade, or answer 503.

    `reason` is `loading`, `failed`, `limit`, `breaker` or `outage`.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class InvalidationPending(GuardError):
    """Redis did not acknowledge an invalidation or a purge. Guard keeps trying."""


def is_refusal(error: object) -> bool:
    """Whether this is an error that asking again would get again."""
    if type(error) is exceptions.ResponseError:
        return not str(error).startswith(_PASSING)
    return isinstance(
        error, exceptions.NoPermissionError | exceptions.AuthenticationError | GuardError
    )


def explain(refusal: Exception) -> GuardError:
    text = str(refusal)
    if text.startswith("unknown command") or "'BARE'" in text:
        text = (
            "this server lacks the Guard module, or has an older one: "
            "add `loadmodule /path/to/libredis_guard.so` to its redis.conf"
        )
    error = GuardError(text)
    error.__cause__ = refusal
    return error
