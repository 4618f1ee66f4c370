"""The worker for contenders written in Python. bench/src/worker/mod.rs describes its protocol."""

import sys

import on_asyncio
import on_threads
from protocol import Call, Origin


def main(contender, port):
    flavour = on_threads if contender in on_threads.CONTENDERS else on_asyncio
    worker = flavour.Worker(flavour.CONTENDERS[contender], int(port))
    print("ready")
    for line in sys.stdin:
        match line.split():
            case ["spin", cache, name, ids, size, batch, callers, time]:
                origin = Origin(cache, name, "filler", size=int(size))
                worker.spin(origin, int(ids), int(batch), int(callers), int(time) / 1e6)
            case ["plan", cache, name, source, time, threads, *words]:
                origin = Origin(cache, name, source, seconds=int(time) / 1e6)
                calls = [Call.parse(word) for word in words]
                replay = worker.plan(origin, calls, int(threads))
                print("ready")
            case ["go", moment]:
                outcomes = replay(int(moment) / 1e6)
                print("done", next(origin.loads), *outcomes)


sys.stdout.reconfigure(line_buffering=True)
main(*sys.argv[1:])
