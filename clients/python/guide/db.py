#!/usr/bin/env python3
"""The shop's queries, which are slow and counted. As a program, it runs the given SQL."""

import os
import sys
import threading
from dataclasses import dataclass
from typing import Any

import psycopg

READ_SECONDS = 0.5


@dataclass
class Reads:
    total: int = 0
    running: int = 0
    most_at_once: int = 0


reads = Reads()
_counting = threading.Lock()


def product(id: int) -> str | None:
    return _find("id = %s", id).get(id)


def search(word: str) -> dict[int, str]:
    return _find("strpos(name, %s) > 0", word)


def set_price(id: int, price: int) -> None:
    with _connect() as database:
        database.execute("UPDATE products SET price = %s WHERE id = %s", [price, id])


def _find(condition: str, value: object) -> dict[int, str]:
    with _counting:
        reads.total += 1
        reads.running += 1
        reads.most_at_once = max(reads.most_at_once, reads.running)
    try:
        with _connect() as database:
            query = f"SELECT id, name, price FROM products WHERE {condition} ORDER BY id"
            rows = database.execute(query, [value]).fetchall()
            database.execute("SELECT pg_sleep(%s)", [READ_SECONDS])
        return {id: f"{name} ${price}" for id, name, price in rows}
    finally:
        with _counting:
            reads.running -= 1


def _connect() -> psycopg.Connection[Any]:
    return psycopg.connect(os.environ["GUARD_DATABASE_URL"])


if __name__ == "__main__":
    with _connect() as database:
        database.execute(sys.argv[1] if len(sys.argv) > 1 else sys.stdin.read())
