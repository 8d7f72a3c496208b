"""A thread pool that gives each CPU core its own frames.

A network on a small frame is thousands of short operators, which torch's intra-op threads cannot share.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

MAX_WORKER_COUNT = 4
"""More workers would contend for the GIL, so further cores become intra-op threads. An empirical choice."""


def get_worker_count() -> int:
    return min(MAX_WORKER_COUNT, torch.get_num_threads())


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Applies `function` to each item on the workers, and returns the results in order."""
    return list(get_pool().map(function, items))


def get_pool() -> ThreadPoolExecutor:
    return _create_pool(torch.get_num_threads(), os.getpid())


@functools.cache
def _create_pool(thread_count: int, _process_id: int) -> ThreadPoolExecutor:
    """Returns workers that divide `thread_count` intra-op threads among themselves.

    `_process_id` is part of the cache key, because a forked process does not inherit the threads.
    """
    worker_count = min(MAX_WORKER_COUNT, thread_count)
    pool = ThreadPoolExecutor(worker_count)
    barrier = threading.Barrier(worker_count)  # Makes each task below run on a different worker.

    def initialise_worker(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its count to the process's default.
        torch.set_num_threads(thread_count // worker_count)
        barrier.wait()

    list(pool.map(initialise_worker, range(worker_count)))
    torch.set_num_threads(thread_count)  # The workers also changed the default for new threads.
    return pool
