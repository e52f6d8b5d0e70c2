"""The order of an epoch. Saved positions refer to it, so it must never change."""

from hashlib import blake2b

ROUNDS = 6


class Shuffle:
    """A seeded permutation of range(count) that takes no memory: a Feistel network, with cycle walking."""

    def __init__(self, count: int, seed: int, epoch: int) -> None:
        self._count = count
        self._half_bits = max(4, (count.bit_length() + 1) // 2)
        keys = blake2b(f"{seed} {epoch}".encode(), digest_size=8 * ROUNDS).digest()
        self._keys = [int.from_bytes(keys[8 * at : 8 * at + 8], "little") for at in range(ROUNDS)]

    def __getitem__(self, position: int) -> int:
        bits = self._half_bits
        mask = (1 << bits) - 1
        while True:
            left, right = position >> bits, position & mask
            for key in self._keys:
                mixed = (right + key) * 0x9E3779B97F4A7C15 % 2**64
                mixed = (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9 % 2**64
                left, right = right, left ^ mixed >> (64 - bits)
            position = left << bits | right
            if position < self._count:
                return position
