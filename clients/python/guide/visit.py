#!/usr/bin/env python3
"""Calls the handlers of shop.py all at once, a thread for each request, as a web server would."""

import argparse
import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

import db

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("paths", nargs="+", metavar="HANDLER/ARGUMENT", help="such as product/7")
parser.add_argument("--times", type=int, default=1, help="requests for each path")
options = parser.parse_args()

shop = importlib.import_module("shop")  # which the guide's reader writes
paths = options.paths * options.times
start = threading.Barrier(len(paths))


def request(path: str) -> str:
    handler, *words = path.split("/")
    start.wait()
    return str(getattr(shop, handler)(*(int(word) if word.isdecimal() else word for word in words)))


with ThreadPoolExecutor(len(paths)) as pool:
    answers = set(pool.map(request, paths))

if not all(path.startswith("set_") for path in paths):
    answer = answers.pop() if len(answers) == 1 else f"{len(answers)} answers"
    at_once = f", {db.reads.most_at_once} at once" if db.reads.total > 1 else ""
    print(f"{answer} (queries: {db.reads.total}{at_once})")
