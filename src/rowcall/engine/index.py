"""A map from keys to numbers in 32 bytes a key, where a dict would take about 150."""

from array import array


class Index:
    """Holds only a 64-bit hash of each key, so whoever follows a number checks the key found there."""

    def __init__(self) -> None:
        self._room = self._size = self._mask = 0
        self._slots = array("q")
        """Each hash with its number beside it, so that one read from memory brings both."""
        self.reserve(512)

    def __len__(self) -> int:
        return self._size * 3 // 4 - self._room

    def get(self, key: bytes) -> int:
        """0 if there is none."""
        slots, wanted = self._slots, hash(key) or 1
        at = wanted & self._mask
        while found := slots[at]:
            if found == wanted:
                return slots[at + 1]
            at = (at + 2) & self._mask
        return 0

    def set(self, key: bytes | int, value: int) -> None:
        slots, wanted = self._slots, key if type(key) is int else hash(key) or 1
        at = wanted & self._mask
        while (found := slots[at]) and found != wanted:
            at = (at + 2) & self._mask
        slots[at + 1] = value
        if not found:
            slots[at] = wanted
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
        old = iter(self._slots)
        self._size = size = 1 << ((len(self) + more) * 4 // 3 + 1).bit_length()
        self._slots, self._mask, self._room = array("q", [0]) * (2 * size), 2 * size - 2, size * 3 // 4
        for key, value in zip(old, old, strict=True):
            if key:
                self.set(key, value)
