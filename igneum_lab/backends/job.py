"""A job: what a miner is given for one block."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..common import arguments
from ..design.dataset import Dataset
from ..design.primitives import WORD_MAX, Words
from ..design.program import Program
from ..design.shares import NONCE_MAX, ZERO_HEADER, checked_bytes, checked_header, job_words, share_words
from .cpu.engine import finish_one
from .cpu.verifier import Verifier
from .protocol import require_fit

_verifier = lru_cache(maxsize=2)(Verifier)  # two, for a node at the turn of a day


@dataclass(frozen=True)
class Job:
    """A program, a dataset and a header of the design's length. A nonce of 64 bits has one hash."""

    program: Program
    dataset: Dataset
    header: bytes = ZERO_HEADER

    def __post_init__(self) -> None:
        require_fit(self.program, self.dataset)
        length = self.program.design.header_bytes
        header = bytes(length) if self.header is ZERO_HEADER else checked_header(self.header, length)
        object.__setattr__(self, "header", header)

    def hash(self, nonce: int) -> bytes:
        """The words of the design's finish, each big-endian. It needs only the day's cache."""
        return self._hash_and_proof(nonce)[0]

    def proof(self, nonce: int) -> bytes:
        """What the memory work gave, from which the finish makes the hash. Ethash calls it the mix."""
        self._require_proof()
        return self._hash_and_proof(nonce)[1]

    def precheck(self, nonce: int, proof: bytes, target: int) -> bool:
        """Whether the nonce would win if this were its proof. It needs no cache, so a node can refuse junk cheaply."""
        claimed, target = self._checked_proof(proof), self.checked_target(target)
        high, low = divmod(arguments.whole("nonce", nonce, 0, NONCE_MAX), WORD_MAX + 1)
        words = finish_one(self.program, np.frombuffer(claimed, "<u4"), job_words(self.header, high), low)
        return int.from_bytes(_big_endian(words)) < target

    def verify(self, nonce: int, target: int, proof: bytes | None = None) -> bool:
        """Whether the nonce's hash, as a big-endian number, is below the target. A `proof` must be the nonce's own."""
        target = self.checked_target(target)
        if proof is not None and not self.precheck(nonce, proof, target):
            return False
        own_hash, own_proof = self._hash_and_proof(nonce)
        return int.from_bytes(own_hash) < target and (proof is None or bytes(proof) == own_proof)

    def checked_target(self, target: int) -> int:
        bits = 32 * self.program.machine.hash_words
        if arguments.whole("target", target, 0, 2**256) > 2**bits:
            raise ValueError(
                f"the hash of {self.program.design.name} has {bits} bits, so every nonce is below a target of "
                f"{int(target).bit_length()} bits. For one winner in 2^k, use 2**({bits} - k)"
            )
        return int(target)

    def _hash_and_proof(self, nonce: int) -> tuple[bytes, bytes]:
        nonce = arguments.whole("nonce", nonce, 0, NONCE_MAX)  # before the cache is filled
        hash_words = self.program.machine.hash_words
        words = share_words(_verifier(self.dataset).engine.hash_table, self.program, [(self.header, nonce)])[0]
        return _big_endian(words[:hash_words]), words[hash_words:].astype("<u4").tobytes()

    def _checked_proof(self, proof: bytes) -> bytes:
        self._require_proof()
        return checked_bytes("proof", proof, 4 * self.program.machine.proof_words)

    def _require_proof(self) -> None:
        if not self.program.machine.proof:
            raise arguments.NotApplicable(
                f"{self.program.design.name} has no proof: its finish takes the registers themselves, so a share can "
                "be checked only by doing all of its work"
            )


def _big_endian(words: Words) -> bytes:
    return words.astype(">u4").tobytes()
