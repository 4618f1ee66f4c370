"""Caching on Redis with the Guard module: one load for any number of callers, and no stale fill.

`redis_guard.asyncio.Guard` is the same, awaited.
"""

from ._cached import Cached
from ._errors import GuardError, InvalidationPending, Unavailable
from ._options import Event, Options, Tagged
from ._sync import Guard

__all__ = [
    "Cached",
    "Event",
    "Guard",
    "GuardError",
    "InvalidationPending",
    "Options",
    "Tagged",
    "Unavailable",
]
