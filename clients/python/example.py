"""A hundred callers, one query. Start a server with `make run`, then: python example.py [URL]"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

import redis

from redis_guard import Guard

url = sys.argv[1] if len(sys.argv) > 1 else "redis://127.0.0.1:6379"
guard = Guard(redis.Redis.from_url(url), prefix="example:")
prices = {7: Decimal("19.90")}


@dataclass
class Product:
    id: int
    price: Decimal


@guard.cached("product:{id}", ttl=600)
def product(id: int) -> Product | None:
    print(f"querying product {id}")
    time.sleep(0.2)
    return Product(id, prices[id]) if id in prices else None


product.invalidate(7)
with ThreadPoolExecutor(100) as pool:
    answers = list(pool.map(product, [7] * 100))
print(f"{answers.count(answers[0])} callers got {answers[0]}")

prices[7] = Decimal("14.90")
product.invalidate(7)  # after every commit, inserts included
print(f"now it is {product(7)}")
