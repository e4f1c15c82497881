"""Keys for random streams. A stream depends on its key alone, never on who else is simulated."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


def text_keys(texts: Iterable[str]) -> Keys:
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def generator(seed: int, name: str, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, *map(int, text_keys([name, purpose]))])
