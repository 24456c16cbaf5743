"""The adapter for stores that take one key in each request."""

from abc import abstractmethod
from collections.abc import Callable

from ._connector import Chunk, Connector, Outcome
from ._context import Context
from ._errors import Full, Unavailable
from ._fanout import FanOut
from ._workers import Workers


class KeyByKey(Connector):
    """A connector for a store that takes one key in each request, such as an object store.

    Implement `has`, `get`, `put` and `remove`, and call `super().__init__`. Each call's keys are spread over threads:
    at most `parallel` for lookups, and beside them as many for reads and as many for writes.

    - A lookup answers shortly before its deadline, with PENDING for the keys that it has not heard about.
    - A cancelled call ends at once, even if the store's client cannot be interrupted. The client is given copies and
      never a slot, so it may finish in its own time.
    - An exception fails its own chunk and is its reason, or fails the call if no chunk succeeded.
    - A value of the wrong length is removed, so that it can be stored again.
    """

    def __init__(self, parallel: int = 16) -> None:
        self.__lookups = Workers(parallel)
        self.__reads = Workers(parallel)
        self.__writes = Workers(parallel)

    @abstractmethod
    def has(self, ctx: Context, key: bytes) -> bool:
        """Returns whether the key is there."""

    @abstractmethod
    def get(self, ctx: Context, key: bytes) -> bytes | bytearray | memoryview | None:
        """Returns the key's whole value, or None if it is not there."""

    @abstractmethod
    def put(self, ctx: Context, key: bytes, value: bytes) -> None:
        """Keeps all of value under the key, or nothing."""

    @abstractmethod
    def remove(self, ctx: Context, key: bytes) -> None:
        """Drops the key. An absent key is no error."""

    def lookup(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        def request(i: int) -> Outcome:
            return Outcome.HIT if self.has(ctx, chunks[i].key) else Outcome.MISS

        # The last fifth is for the reply to reach the host.
        remaining = ctx.remaining()
        timeout = None if remaining is None else remaining * 0.8
        return FanOut(self.__lookups, len(chunks), Outcome.PENDING).run(ctx, request, timeout)

    def load(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        call = FanOut(self.__reads, len(chunks), Outcome.FAILED)

        def request(i: int) -> Outcome:
            key = chunks[i].key
            value = self.get(ctx, key)
            with call.slots():
                outcome = chunks[i].fill(value)
            if outcome is Outcome.FAILED:
                # Left there, it would be a hit that never loads.
                self.remove(ctx, key)
                raise Unavailable(f"the value of key {key.hex()} does not have the length of its slot")
            return outcome

        return call.run(ctx, _explained(request, chunks))

    def store(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        call = FanOut(self.__writes, len(chunks), Outcome.FAILED)

        def request(i: int) -> Outcome:
            with call.slots():
                value = bytes(chunks[i].value)
            try:
                self.put(ctx, chunks[i].key, value)
            except Full:
                return Outcome.DECLINED
            return Outcome.STORED

        return call.run(ctx, _explained(request, chunks))

    def delete(self, ctx: Context, keys: list[bytes]) -> None:
        def request(i: int) -> Outcome:
            self.remove(ctx, keys[i])
            return Outcome.MISSING

        FanOut(self.__writes, len(keys), Outcome.FAILED).run(ctx, request, need_all=True)


def _explained(request: Callable[[int], Outcome], chunks: list[Chunk]) -> Callable[[int], Outcome]:
    """Makes a request's exception the reason of its chunk."""

    def explained(i: int) -> Outcome:
        try:
            return request(i)
        except Exception as error:
            chunks[i].fail(error)
            raise

    return explained
