"""What Guard takes from the application's redis-py client: where Redis is, and how to log in."""

from typing import Any

import redis
import redis.asyncio

from ._link import Address

# Guard retries by itself, and the rest would tie its connections to the application's pool.
_LEFT_OUT = ("retry", "connection_pool", "maint", "orig_", "oss_cluster", "response_callbacks")


class Dialer:
    """Makes connections like those of a pool or a cluster node."""

    def __init__(self, model: Any) -> None:
        mro = model.connection_class.__mro__
        self._class = next(it for it in mro if not it.__name__.startswith("SentinelManaged"))
        settings = model.connection_kwargs.items()
        self._settings = {name: it for name, it in settings if not name.startswith(_LEFT_OUT)}
        host = self._settings.get("path") or self._settings.get("host", "localhost")
        self.address: Address = (host, int(self._settings.get("port", 6379)))

    def __call__(self, address: Address, timeout: float | None) -> Any:
        settings = self._settings | {
            "decode_responses": False,
            "health_check_interval": 0,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
        }
        if address != self.address:
            settings["host"], settings["port"] = address
        return self._class(**settings)


class Driver:
    def __init__(self, client: Any, *, is_async: bool) -> None:
        module = redis.asyncio if is_async else redis
        if not isinstance(client, module.Redis | module.RedisCluster):
            raise TypeError(
                f"client must be a {module.__name__}.Redis or RedisCluster, not "
                f"{type(client).__module__}.{type(client).__name__}. redis_guard.Guard takes the "
                "clients of redis, and redis_guard.asyncio.Guard those of redis.asyncio"
            )
        self.cluster: Any = getattr(client, "nodes_manager", None)
        self.service = b""
        self.sentinels: list[Dialer] = []
        if self.cluster:
            nodes = [*self.cluster.nodes_cache.values(), *self.cluster.startup_nodes.values()]
            self.seeds = [(node.host, int(node.port)) for node in nodes]
            node = nodes[0]
            self.dial = Dialer(node if is_async else node.redis_connection.connection_pool)
            return
        pool = client.connection_pool
        self.dial = Dialer(pool)
        if manager := getattr(pool, "sentinel_manager", None):
            if not pool.is_master:
                raise TypeError("client must reach the primary: use Sentinel.master_for")
            self.service = pool.service_name.encode()
            self.sentinels = [Dialer(it.connection_pool) for it in manager.sentinels]
            self.forced_host: str | None = getattr(manager, "_force_master_ip", None)
