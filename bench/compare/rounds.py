"""Interleaved timing. A machine's speed drifts, so contenders take short turns, and ratios are
taken within a round."""

import random
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compare import BenchError
from compare.jobs import Task

MIN_ROUNDS = 3

# Seconds a call, by round. A slow contender misses some rounds.
Samples = dict[int, float]


@dataclass(frozen=True)
class Schedule:
    rounds: int  # at most
    seconds: float  # no round starts after this, once MIN_ROUNDS have run
    turn: float = 0.02  # seconds of timed calls in a turn, unless one call takes longer


def _calls_in_turn(task: Task, turn: float) -> int:
    """Also runs the task for the first time, which is never a sample."""
    calls = 1
    seconds = task.seconds(0, calls)
    if seconds > 25 * turn:
        return 1
    while (seconds := task.seconds(0, calls)) * calls < turn / 8:
        calls *= 4
    return max(1, round(turn / seconds))


def interleave(tasks: Sequence[Task], schedule: Schedule) -> dict[Task, Samples]:
    """Time each task once a round, in a new order each time.

    So that a very slow task leaves time for the rest, it sits out while it has had more than its
    share of the time so far."""
    calls = {task: _calls_in_turn(task, schedule.turn) for task in tasks}
    samples: dict[Task, Samples] = {task: {} for task in tasks}
    spent = dict.fromkeys(tasks, 0.0)
    share = max(1 / 3, 2 / len(tasks))
    order = random.Random(0)
    start = time.monotonic()
    for number in range(schedule.rounds):
        if number >= MIN_ROUNDS and time.monotonic() - start > schedule.seconds:
            break
        allowance = share * sum(spent.values())
        for task in order.sample(tasks, len(tasks)):
            if spent[task] > max(allowance, schedule.seconds / 8):
                continue
            # The others have emptied the caches since its last turn; a long call hardly cares.
            warmups = (calls[task] + 6) // 8
            samples[task][number] = task.seconds(warmups, calls[task])
            spent[task] += samples[task][number] * calls[task]
    return samples


def median(samples: Samples) -> float:
    return statistics.median(samples.values())


def ratio(over: Samples, under: Samples) -> float:
    """The median of the ratios within the rounds that both took part in."""
    return statistics.median(over[number] / under[number] for number in over.keys() & under.keys())


def supported(what: str, candidates: Iterable[Task | None]) -> list[Task]:
    tasks = [task for task in candidates if task]
    if not tasks:
        raise BenchError(f"this machine can run no form of {what}")
    return tasks


def keep_fastest(tasks: Sequence[Task], schedule: Schedule, *, by_work: bool = False) -> Task:
    """Drop all but the fastest task. `by_work` divides each time by the task's first value."""
    samples = interleave(tasks, schedule)
    best = min(tasks, key=lambda task: median(samples[task]) / (work(task) if by_work else 1))
    for task in tasks:
        if task is not best:
            task.drop()
    return best


def work(task: Task) -> float:
    return task.numbers("values", 0)[0][0]
