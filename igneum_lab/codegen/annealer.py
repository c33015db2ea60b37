"""Simulated annealing of where the sorting miner computes each value, and of whether it stores it.

Each node has a level and a flag, `again`. Without the flag it is computed in its level, written once if later
levels need it, and read by each of them. With the flag it is computed again in every level that needs it.

A load in a later level than its inputs is sorted: the level before it queues the request. A load is never
repeated. Its flag says that its address is at hand beside the answer, so the address's slice need not be stored.
"""

from typing import Any, NamedTuple

import numpy as np

from ..common.compiling import compiled, inner

NONE = -1

_HOT, _COLD = 1.0, 0.12
_SURCHARGE = 25  # on a direct load for each degree of heat, or levels merge and never part again
_LARGEST_SHIFT = 48  # nodes that move together
_SHIFTS, _LEVEL_FLIPS = 0.5, 0.01  # shares of the moves; the others flip one flag
_NEARBY = 128  # how far from a node the rest of its level is looked for

_inlined = inner(forceinline=True)


class Graph(NamedTuple):
    """A column for each fact, and a row for each node, inputs first."""

    inputs: np.ndarray  # each row is padded with NONE
    users: np.ndarray
    address: np.ndarray  # the input that is a sortable load's address, and NONE for any other node
    work: np.ndarray  # the price of computing the node once, or of sorting the load
    size: np.ndarray  # the price of writing it, and of reading it


class Prices(NamedTuple):
    direct_load: float
    stored_slice: float
    level: float
    width: int  # a level's requests past this many are read directly


class Placement(NamedTuple):
    level: np.ndarray
    again: np.ndarray


class _Ledger(NamedTuple):
    """What follows from a placement. A set of levels is a mask of 64 bits, in which the levels wrap around."""

    needs_inputs: np.ndarray  # for each node, the levels in which its inputs must be at hand
    price: np.ndarray  # for each node, leaving out its queue
    queue: np.ndarray  # for each node, the level that queues it, or NONE
    requests: np.ndarray  # for each level
    stale: np.ndarray  # a stack of nodes whose entries are out of date


def place(graph: Graph, prices: Prices, again: np.ndarray, sweeps: int) -> Placement:
    """A cheap placement, from these first flags and about `sweeps` moves a node. A graph always gets the same one."""
    count = len(again)
    level = np.zeros(count, np.int64)
    for node, inputs in enumerate(graph.inputs):
        level[node] = level[inputs[inputs != NONE]].max(initial=0) + (graph.address[node] != NONE)
    placement = Placement(level, again.copy())
    ledger = _Ledger(
        needs_inputs=np.zeros(count, np.int64),
        price=np.zeros(count),
        queue=np.full(count, NONE),
        requests=np.zeros(level.max() + 2, np.int64),
        stale=np.empty(2 * (count + graph.inputs.size), np.int64),
    )
    _anneal(graph, prices, placement, ledger, sweeps * count, group=np.arange(count), seen=np.zeros(count, np.int64))
    return placement


@compiled
def _anneal(graph: Any, prices: Any, placement: Any, ledger: Any, trials: int, group: Any, seen: Any) -> None:
    """A move shifts a `group` of nodes by one level, or flips their flags. `seen` has each node's last trial."""
    np.random.seed(1)  # Numba's own generator, one for each thread
    level, again = placement
    count = len(level)
    _settle(graph, prices, placement, ledger, group, count, 0.0)

    for trial in range(1, trials + 1):
        node, kind, step, size = np.random.randint(count), np.random.random(), 0, 1
        group[0] = node
        if kind < _SHIFTS:
            step = 1 if kind < _SHIFTS / 2 else -1
            size = _dragged_along(graph, level, step, group, seen, trial)
            if size > _LARGEST_SHIFT or not 0 <= level[node] + step < len(ledger.requests):
                continue
        elif kind < _SHIFTS + _LEVEL_FLIPS:
            size = _alike_in_level(graph, placement, node, group)

        temperature = _HOT * (_COLD / _HOT) ** (trial / trials)
        allowed = -temperature * np.log(1 - np.random.random())
        direct_load = prices.direct_load + _SURCHARGE * (temperature - _COLD)
        for direction in (step, -step):  # the second pass undoes a move that costs too much
            for member in range(size):
                level[group[member]] += direction
                again[group[member]] ^= step == 0
            if _settle(graph, prices, placement, ledger, group, size, direct_load) <= allowed:
                break


@_inlined
def _dragged_along(graph: Any, level: Any, step: int, group: Any, seen: Any, trial: int) -> int:
    """Add to a group of one node whatever its shift would put out of order, and return the group's size."""
    neighbours = graph.users if step > 0 else graph.inputs
    seen[group[0]], size, done = trial, 1, 0
    while done < size <= _LARGEST_SHIFT:
        for k in range(neighbours.shape[1]):
            other = neighbours[group[done], k]
            if other == NONE:
                break
            if level[other] == level[group[0]] and seen[other] != trial:
                group[size], seen[other] = other, trial
                size += 1
        done += 1
    return size


@_inlined
def _alike_in_level(graph: Any, placement: Any, node: int, group: Any) -> int:
    """Group the nodes with this one's level and flag. Where a level changes every register, only all together pay."""
    level, again = placement
    size = 0
    for other in range(max(0, node - _NEARBY), min(len(level), node + _NEARBY)):
        if level[other] == level[node] and again[other] == again[node] and graph.address[other] == NONE:
            group[size] = other
            size += 1
    return size


@_inlined
def _settle(graph: Any, prices: Any, placement: Any, ledger: Any, group: Any, size: int, direct_load: float) -> float:
    """Bring the ledger up to date with a group that has moved, and return the change in the total price."""
    depth, change = _mark_stale(graph, ledger.stale, group, size), 0.0
    while depth:
        depth -= 1
        node = ledger.stale[depth]
        needed, home = _levels_that_need(graph, placement, ledger, node), _only(placement.level[node])
        reads = _count(needed & ~home)
        price, needs_inputs = graph.size[node] * (reads + (reads > 0)), home
        if graph.address[node] != NONE:
            queue = _queue_of(graph, placement.level, node)
            change += _requeue(prices, ledger, node, queue, graph.work[node], direct_load)
            if queue != NONE:
                price, needs_inputs = price + prices.stored_slice * (not placement.again[node]), _only(queue)
        elif placement.again[node] and needed:
            price, needs_inputs = graph.work[node] * _count(needed), needed
        else:
            price += graph.work[node]

        change += price - ledger.price[node]
        ledger.price[node] = price
        if needs_inputs != ledger.needs_inputs[node]:
            ledger.needs_inputs[node] = needs_inputs
            for k in range(graph.inputs.shape[1]):
                if graph.inputs[node, k] == NONE:
                    break
                ledger.stale[depth] = graph.inputs[node, k]
                depth += 1
    return change


@_inlined
def _mark_stale(graph: Any, stale: Any, group: Any, size: int) -> int:
    """Stack the group, its loads' addresses and the loads that use it. Return how many there are."""
    depth = 0
    for member in range(size):
        node = group[member]
        stale[depth], stale[depth + 1] = node, graph.address[node]
        depth += 1 + (graph.address[node] != NONE)
        for k in range(graph.users.shape[1]):
            user = graph.users[node, k]
            if user == NONE:
                break
            stale[depth] = user
            depth += graph.address[user] != NONE
    return depth


@_inlined
def _levels_that_need(graph: Any, placement: Any, ledger: Any, node: int) -> int:
    levels = 0
    for k in range(graph.users.shape[1]):
        user = graph.users[node, k]
        if user == NONE:
            break
        levels |= ledger.needs_inputs[user]
        if graph.address[user] == node and placement.again[user]:
            levels |= _only(placement.level[user])
    return levels


@_inlined
def _queue_of(graph: Any, level: Any, load: int) -> int:
    """The level that queues the load, or NONE if an input comes too late."""
    queue = level[load] - 1
    for k in range(2):  # its address, and the word that a line is folded into
        if graph.inputs[load, k] != NONE and level[graph.inputs[load, k]] == level[load]:
            queue = NONE
    return queue


@_inlined
def _requeue(prices: Any, ledger: Any, load: int, queue: int, sorted_load: float, direct_load: float) -> float:
    """Move a load to another level's queue, or to none, and return the change in price."""
    change = 0.0
    for at, sign in ((ledger.queue[load], -1), (queue, 1)):
        price = direct_load
        if at != NONE:
            others = ledger.requests[at] - (sign < 0)
            ledger.requests[at] += sign
            price = sorted_load + prices.level * (others == 0) if others < prices.width else direct_load + 1
        change += sign * price
    ledger.queue[load] = queue
    return change


@_inlined
def _only(level: int) -> int:
    return 1 << level % 64


@_inlined
def _count(levels: int) -> int:
    count = 0
    while levels:
        levels &= levels - 1
        count += 1
    return count
