"""igneum-tempered: igneum-bound with the changes that its first audit called for. `docs/hash.md` defines it."""

from . import igneum
from .bound import BOUND
from .chained import chained
from .igneum import Word


def item_mix(s: list[Word], r: Word, rot: list[Word], mul: list[Word], rc: list[Word]) -> list[Word]:
    """Igneum's mixer with ChaCha's own rotations, since some days draw rotations that mix badly."""
    return igneum.item_mix(s, r, [16, 12, 8, 7] * 2, mul, rc)


TEMPERED = BOUND.replace(
    name="igneum-tempered",
    generator=chained,
    levers={"loads": 8, "gap": 31},
    instruction_count=256,
    registers=32,
    line_words=8,
    item_mix=item_mix,
    item_rounds=18,
    log2_words=30,
)
