"""A map from keys to numbers in 32 bytes a key, where a dict would take about 150."""

from array import array


class Index:
    """Holds only a 64-bit hash of each key, so whoever follows a number checks the key found there."""

    def __init__(self) -> None:
        self._room = 0
        self._mask = -1
        self._hashes, self._values = array("q"), array("Q")
        self.reserve(512)

    def __len__(self) -> int:
        return (self._mask + 1) * 3 // 4 - self._room

    def get(self, key: bytes) -> int:
        """0 if there is none."""
        hashes, mask, wanted = self._hashes, self._mask, hash(key) or 1
        at = wanted & mask
        while found := hashes[at]:
            if found == wanted:
                return self._values[at]
            at = (at + 1) & mask
        return 0

    def set(self, key: bytes | int, value: int) -> None:
        hashes, mask, wanted = self._hashes, self._mask, key if type(key) is int else hash(key) or 1
        at = wanted & mask
        while (found := hashes[at]) and found != wanted:
            at = (at + 1) & mask
        self._values[at] = value
        if not found:
            hashes[at] = wanted
            self._room -= 1
            if not self._room:
                self.reserve(1)

    def count(self, key: bytes) -> int:
        """How often the key has been counted, this time included."""
        self.set(key, count := self.get(key) + 1)
        return count

    def reserve(self, more: int) -> None:
        """Make room at once, which is cheaper than growing."""
        if more < self._room:
            return
        old = zip(self._hashes, self._values, strict=True)
        slots = 1 << ((len(self) + more) * 4 // 3 + 1).bit_length()
        self._hashes, self._values = array("q", [0]) * slots, array("Q", [0]) * slots
        self._mask, self._room = slots - 1, slots * 3 // 4
        for key, value in old:
            if key:
                self.set(key, value)
