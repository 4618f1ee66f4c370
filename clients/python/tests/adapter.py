"""The conformance suite's adapter: `adapter.py threads` or `adapter.py asyncio`."""

import asyncio
import contextvars
import inspect
import itertools
import json
import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio

import redis_guard
import redis_guard.asyncio
from redis_guard import Tagged, Unavailable
from redis_guard._runtime import finish

IS_ASYNC = sys.argv[1] == "asyncio"
PREFIX = "guard:items:"
PENDING_KEYS = 1000

tenant = contextvars.ContextVar("tenant", default=None)
guards, calls, loaders = {}, {}, {}
load_ids = itertools.count(1)
output = threading.Lock()
callers = ThreadPoolExecutor(10_000)


class Failure(OSError):
    pass


class Answer(Exception):
    pass


class Panic(BaseException):
    pass


def say(**message):
    with output:
        print(json.dumps(message), flush=True)


async def result_of(returned):
    return await returned if inspect.isawaitable(returned) else returned


def connect(request):
    driver = redis.asyncio if IS_ASYNC else redis
    nodes = [(host, int(port)) for host, port in (it.split(":") for it in request["nodes"])]
    host, port = nodes[0]
    settings = {name: request[name] for name in ("username", "password") if name in request}
    settings["socket_timeout"] = request["timeout_ms"] / 1000
    # Neighbouring clients differ, so each setting is met on every topology.
    settings["protocol"] = 2 + len(guards) % 2
    settings["decode_responses"] = len(guards) % 4 < 2
    if request["topology"] == "cluster":
        return driver.RedisCluster(host=host, port=port, require_full_coverage=False, **settings)
    settings["db"] = request.get("database", 0)
    if request["topology"] == "sentinel":
        return driver.Sentinel(nodes).master_for(request["service"], **settings)
    return driver.Redis(host=host, port=port, **settings)


def open_guard(request):
    names = ("timeout", "wait", "load_timeout", "ttl", "stale", "hold", "lag")
    options = {name: request[f"{name}_ms"] / 1000 for name in names if f"{name}_ms" in request}
    client = connect(request)
    guard = (redis_guard.asyncio if IS_ASYNC else redis_guard).Guard(
        client,
        prefix=PREFIX,
        outage_loads=request["outage_loads"],
        pending_keys=PENDING_KEYS,
        answers=[Answer],
        background=True,
        **options,
    )
    guards[request["client"]] = guard, client


async def load(call, keys):
    number = next(load_ids)
    lines = loaders[number] = asyncio.Queue() if IS_ASYNC else queue.SimpleQueue()
    try:
        say(load=number, call=call, keys=keys, context=tenant.get())
        while "op" in (line := await result_of(lines.get())):
            await serve(line)
    finally:
        del loaders[number]
    if "throw" in line:
        raise {"failure": Failure, "answer": Answer, "panic": Panic}[line["throw"]]
    return {key: Tagged(line["rows"].get(key), line["tags"].get(key, ())) for key in keys}


async def perform(request):
    if request["op"] == "open":
        open_guard(request)
        return PREFIX
    guard, client = guards[request["client"]]
    run = (lambda job: job) if IS_ASYNC else finish

    async def load_one():
        return (await load(request["id"], [request["key"]]))[request["key"]]

    tenant.set(request.get("context"))
    match request["op"]:
        case "get":
            returned = guard.get_or_load(request["key"], lambda: run(load_one()))
        case "get_many":
            returned = guard.get_or_load_many(
                request["keys"], str, lambda keys: run(load(request["id"], keys))
            )
        case "invalidate":
            returned = guard.invalidate(*request["keys"])
        case "purge":
            returned = guard.purge(tags=request["tags"])
        case "clear":
            returned = guard.purge(prefix="")
        case "cancel":
            if task := calls.get(request["call"]):
                task.cancel()
            return None
        case "close":
            await result_of(guard.aclose() if IS_ASYNC else guard.close())
            returned = client.aclose() if IS_ASYNC else client.close()
    if "deadline_ms" in request:
        returned = asyncio.wait_for(returned, request["deadline_ms"] / 1000)
    return await result_of(returned)


async def serve(request):
    try:
        reply = {"result": await perform(request)}
    except (Failure, Answer, Panic):
        reply = {"error": "thrown"}
    except Unavailable as error:
        reply = {"error": "unavailable", "reason": error.reason}
    except (asyncio.CancelledError, TimeoutError):
        reply = {"error": "cancelled"}
    except Exception as error:
        reply = {"error": "other", "message": repr(error)}
    calls.pop(request["id"], None)
    say(id=request["id"], **reply)


def dispatch(line):
    if "load" in line:
        if lines := loaders.get(line["load"]):
            lines.put_nowait(line)
    elif IS_ASYNC:
        calls[line["id"]] = asyncio.create_task(serve(line))
    else:
        callers.submit(finish, serve(line))


def main():
    say(features=["context", "cancel"] if IS_ASYNC else ["context"], pending_keys=PENDING_KEYS)
    if IS_ASYNC:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
    for line in map(json.loads, sys.stdin):
        loop.call_soon_threadsafe(dispatch, line) if IS_ASYNC else dispatch(line)
    os._exit(0)


main()
