"""The training slices that lie ready on the device, and the reading of the next ones beside the step."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from ldct_bench.core.scan import Pair
from ldct_bench.core.threads import cores

T = TypeVar("T")
READERS = 4


class SlicePool(Generic[T]):
    """Files are decoded in threads. `prepare` is a method's own code, so it runs in the thread that asks."""

    def __init__(self, pairs: Sequence[Pair], prepare: Callable[[Pair], T]) -> None:
        self._pairs, self._prepare = pairs, prepare
        self._readers = ThreadPoolExecutor(min(READERS, cores()))
        self._reading: dict[int, Future[Pair]] = {}
        self._held: dict[int, T] = {}

    def prefetch(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number not in self._held and number not in self._reading:
                self._reading[number] = self._readers.submit(self._pairs.__getitem__, number)

    def get(self, number: int) -> T:
        if number not in self._held:
            self.prefetch([number])
            self._held[number] = self._prepare(self._reading.pop(number).result())
        return self._held[number]

    def load_all(self) -> None:
        for number in range(len(self._pairs)):
            self.prefetch(range(number, min(number + 2 * READERS, len(self._pairs))))
            self.get(number)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._held.clear()
        self._reading.clear()

    def keep_only(self, is_needed: Callable[[int], bool]) -> None:
        self._held = {number: held for number, held in self._held.items() if is_needed(number)}
