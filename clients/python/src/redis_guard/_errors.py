"""What can go wrong, and which of Redis's errors pass by themselves."""

import logging

from redis import exceptions

log = logging.getLogger("redis_guard")

_PASSING = ("NOREPLICAS", "MISCONF", "BUSY", "UNBLOCKED", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN")
_REASONS = {
    "loading": "another caller's load took longer than wait",
    "failed": "another caller's load has just failed",
    "limit": "the origin's budget of loads is used up",
    "breaker": "the origin's breaker is open",
    "outage": "Redis is down, and outage_loads loads are running",
}


class GuardError(Exception):
    """Redis refused a request for good. Also the base of Guard's other errors."""


class Unavailable(GuardError):
    """No value, and the caller must not go to the origin: degrade, or answer 503.

    Its `reason` is `loading`, `failed`, `limit`, `breaker` or `outage`.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason}: {_REASONS.get(self.reason, 'ask again later')}"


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
    elif isinstance(refusal, exceptions.AuthenticationError):
        text = f"Redis refused the login; check the client's username and password: {text}"
    error = GuardError(text)
    error.__cause__ = refusal
    return error
