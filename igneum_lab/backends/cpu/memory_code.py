"""The engine's dataset side: filling the cache, and deriving items from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...design.dataset import DAY_PARAMETERS, Dataset
from ...design.primitives import LINE_WORDS, WORD_MAX, Words
from ...words import minimum, mulhi
from ...words.graph import Graph, Read
from .llvm import WIDTH, Function, Pointer, Value
from .walkers import TILE, Cell, InPasses, InRegisters

MATRIX = WIDTH * LINE_WORDS
PAGE_SIZES = (1, 2, 4, 8, 16, 32, 64)
_CHEAP_ADDRESS = 16  # operations that are worth doing twice, so as to ask for a line a pass earlier

# Where each constant lies in the array `c`. Taking them at run time lets one compile serve every dataset.
# A size is followed by its reciprocal. PAGES has the dataset's size in pages of each of PAGE_SIZES.
MASK, STORED_WORDS, ITEM_WORDS, KEEP_LOG2, ROUNDS, LINES = range(6)
PAGES = LINES + 2
DAY = PAGES + 2 * len(PAGE_SIZES)


def constants(dataset: Dataset, stored_words: int = 0, keep_every: int = 1) -> Words:
    head = dataset.mask, stored_words, dataset.recipe.item_words, keep_every.bit_length() - 1, dataset.item_rounds
    sizes = [dataset.cache_lines, *(max(1, dataset.words // size) for size in PAGE_SIZES)]
    with_reciprocals = [number for size in sizes for number in (size, min(2**32 // size, WORD_MAX))]
    day = [word for name, size in DAY_PARAMETERS.items() if size for word in dataset.constants[name]]
    return np.array([*head, *with_reciprocals, *day], np.uint32)


def _day(c: Pointer) -> dict[str, Any]:
    places = iter(range(DAY, DAY + sum(filter(None, DAY_PARAMETERS.values()))))
    return {
        name: [c[next(places)] for _ in range(size)] if size else c[ROUNDS] for name, size in DAY_PARAMETERS.items()
    }


def modulo(x: Any, size: Pointer) -> Value:
    """`x % size[0]`, by a multiplication. The quotient's estimate is at most one too small."""
    rest = x - mulhi(x, size[1]) * size[0]
    return minimum(rest, rest - size[0])


# ---- The cache


def next_lines(f: Function, c: Pointer, lines: Pointer, numbers: Pointer, *, cache_line: Graph) -> None:
    """Replace 16 lines, held word by word, with their successors, whose numbers are given."""
    given = {"previous": lines.matrix(), "key": _day(c)["key"], "number": numbers.vector()}
    lines.store_matrix(InRegisters(f).run(cache_line.inlined, **given))


def fill_chains(
    f: Function, c: Pointer, cache: Pointer, first: Value, count: Value, *, cache_line: Graph, chain: int
) -> None:
    """Fill the cache's chains from `first`, 16 at a time."""
    lines, numbers = f.local(MATRIX), f.local(WIDTH)
    for g in f.range(first + count, WIDTH, start=first):
        lines.store_matrix([f.zeros] * LINE_WORDS)
        for j in f.range(chain):
            numbers[0] = (g + f.lanes) * chain + j
            f.call(next_lines, c, lines, numbers, cache_line=cache_line)
            for k, line in enumerate(f.transpose(lines.matrix())):
                cache[numbers[k] * LINE_WORDS] = line


class _OneLine(InRegisters):
    def __init__(self, f: Function, c: Pointer, cache: Pointer) -> None:
        super().__init__(f, width=1)
        self._c, self._cache = c, cache

    def read(self, kind: Any, page: Any, part: Any = 0) -> list[Value]:
        line = self._cache + modulo(page, self._c + LINES) * LINE_WORDS
        return [line[k] for k in range(LINE_WORDS)]


def fill_in_turn(f: Function, c: Pointer, cache: Pointer, first: Value, count: Value, *, graph: Graph) -> None:
    """Some lines of one pass over a sequential cache, by its `cache_line` or its `cache_stir`."""
    walker, graph = _OneLine(f, c, cache), graph.inlined
    address = _first_address(graph)
    for number in f.range(first + count, start=first):
        if address and address.uses == {"line"}:  # so the next line's read can start now
            [wanted] = walker.run(address, line=walker.read(None, number + 1))
            cache.prefetch(modulo(wanted, c + LINES) * LINE_WORDS, level=1)
        previous = walker.read(None, number + c[LINES] - 1)
        if "number" in dict(graph.parameters):
            previous = [(number > 0).select(word, 0) for word in previous]
        given = {"line": walker.read(None, number), "previous": previous, "key": _day(c)["key"], "number": number}
        for k, word in enumerate(walker.run(graph, **given)):
            cache[number * LINE_WORDS + k] = word


def _first_address(graph: Graph) -> Graph | None:
    """The graph of the first read's line, if that is cheap and no loop reads before it."""
    for _, kind, operands, _ in graph.steps:
        if isinstance(kind, Read):
            address = graph.computing(operands[:1])
            return address if address.size <= _CHEAP_ADDRESS else None
        if hasattr(kind, "body") and kind.body.having(Read):
            break
    return None


def recompute_lines(f: Function, c: Pointer, lines: Pointer, wanted: Pointer, *, cache_line: Graph) -> None:
    """Walk each kept line along its chain to the line that was wanted."""
    ahead, numbers, keep = f.local(MATRIX), f.local(WIDTH), 1 << c[KEEP_LOG2]
    distance = wanted.vector() & keep - 1
    for step in f.range(keep, start=1):
        ahead.store_matrix(lines.matrix())
        numbers[0] = wanted.vector() - distance + step
        f.call(next_lines, c, ahead, numbers, cache_line=cache_line)
        lines.store_matrix([(step <= distance).select(*pair) for pair in zip(ahead.matrix(), lines.matrix())])


# ---- Items


class _Items(InPasses):
    """All items take each read together, so that one vector's lines arrive while the others are mixed.

    A line is prefetched twice: from memory into L2 once its address is known, and into L1 shortly before its use.
    Among many vectors, the next vector's read makes both prefetches, so that they overlap with its mixing.
    """

    def __init__(self, f: Function, c: Pointer, cache: Pointer, count: Value, width: int, thin: Graph | None) -> None:
        super().__init__(f, count, width)
        self._c, self._cache, self._thin = c, cache, thin
        self._wanted, self._places, self._requested = f.local(TILE), f.local(TILE), False
        self._whole = count + (WIDTH - 1) & -WIDTH
        self._few, self._many = count <= 2 * WIDTH, count > 2 * WIDTH  # vectors; of many, each waits its turn
        self._reading: Value | None = None  # the `i` of the last pass that read
        for i in f.range(count, WIDTH):
            self._places[i] = f.zeros

    def before_turn(self, body: Graph, turn: Any, count: Any, **arguments: Any) -> None:
        if address := _first_address(body):
            [line] = self.values(self.run(address, turn=turn, **arguments))
            self._request((self.f.value(turn) < count).select(self.f.widened(line, self.width), 0))

    def begin_turn(self, body: Graph) -> None:
        self._requested = bool(_first_address(body))

    def _request(self, line: Any) -> None:
        f, i = self.f, self.i
        self._wanted[i] = wanted = self._within_the_cache(f.widened(line, self.width))
        self._places[i] = (wanted >> self._c[KEEP_LOG2] if self._thin else wanted) * LINE_WORDS
        if i is self._reading:
            with f.when(self._few):
                self._prefetch(i, 2)
        else:
            self._prefetch(i, 2)

    def _within_the_cache(self, line: Value) -> Value:
        """A lone share waits for this before each read, so a size that is a power of two is spared the products."""
        lines, result = self._c[LINES], self.f.local(self.width)
        result[0] = line & lines - 1
        with self.f.when(lines & lines - 1 > 0):
            result[0] = modulo(line, self._c + LINES)
        return result.load(0, self.width)

    def _prefetch(self, first: Value, level: int) -> None:
        for k in range(self.width):
            self._cache.prefetch(self._places[first + k], level=1 if self.width == 1 else level)

    def read(self, kind: Read, page: Any, part: Any) -> Sequence[Any]:
        if not self._requested:
            self._request(*self.values([page]))
            self.cut()
        f, i, self._requested = self.f, self.i, False
        if self.width == 1:
            line = self._cache + self._places[i]
            return [self.cell(line[k]) for k in range(LINE_WORDS)]
        words = f.transpose([self._cache.vector(self._places[i + k]) for k in range(WIDTH)])
        self._reading = i
        with f.when(self._many):
            soon = i + 2 * WIDTH
            self._prefetch((soon < self._whole).select(soon, soon - self._whole), 1)
            self._prefetch((i > 0).select(i, self._whole) - WIDTH, 2)
        if self._thin:
            lines = f.local(MATRIX)
            lines.store_matrix(words)
            f.call(recompute_lines, self._c, lines, self._wanted + i, cache_line=self._thin)
            words = lines.matrix()
        return [*map(self.cell, words)]


def derive(
    f: Function,
    c: Pointer,
    cache: Pointer,
    numbers: Pointer,
    count: Value,
    states: Pointer,
    *,
    item: Graph,
    width: int = WIDTH,
    thin: Graph | None = None,
) -> None:
    """Derive up to TILE items into `states`, a matrix for each 16, held word by word.

    A `width` of 1 suits a few items. `thin` is the cache's line, where only some lines are kept.
    """
    walker, day = _Items(f, c, cache, count, width, thin), _day(c)
    words = walker.values(walker.run(item.inlined, index=Cell(lambda i: numbers.load(i, width)), **day))
    for k, word in enumerate(words):
        states[(walker.i & -WIDTH) * len(words) + k * WIDTH + (walker.i & WIDTH - 1)] = f.widened(word, width)
    walker.cut()


def build(f: Function, c: Pointer, cache: Pointer, derive: Pointer, out: Pointer, first: Value, count: Value) -> None:
    """Write dataset items from `first` to the start of `out`, a whole number of tiles of them."""
    numbers, states = f.local(TILE), f.local(TILE * LINE_WORDS)
    for done in f.range(count, TILE):
        for i in f.range(TILE, WIDTH):
            numbers[i] = first + done + i + f.lanes
        with f.when(c[ITEM_WORDS].equals(1)):
            derive.call(c, cache, numbers, TILE, out + done)
        with f.when(c[ITEM_WORDS] > 1):
            derive.call(c, cache, numbers, TILE, states)
            for i in f.range(TILE, WIDTH):
                (out + (done + i) * LINE_WORDS).store_matrix(f.transpose((states + i * LINE_WORDS).matrix()))
