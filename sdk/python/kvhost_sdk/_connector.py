"""The interface that a connector implements, and the values that it gets and gives."""

import enum
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ._context import Context
from ._notices import Notifier


class Outcome(enum.IntEnum):
    """What became of one chunk."""

    FAILED = 0
    """Load or store: something went wrong with this chunk."""
    HIT = 1
    """Lookup: a load would probably succeed."""
    MISS = 2
    """Lookup: not there."""
    PENDING = 3
    """Lookup: not known yet; the host asks again until its deadline."""
    LOADED = 4
    """Load: the value is filled."""
    MISSING = 5
    """Load: not there (any more)."""
    STORED = 6
    """Store: kept."""
    DECLINED = 7
    """Store: not kept, by choice."""


@dataclass(frozen=True, slots=True)
class Result:
    """An outcome with the tier that has the chunk, such as "disk". It becomes a label in reports."""

    outcome: Outcome
    source: str = ""


_NO_VALUE = memoryview(b"")


@dataclass(slots=True)
class Chunk:
    """One key of a call. Only `key` and `value` are needed for a right answer."""

    key: bytes
    """32 opaque bytes, the same in every process that would compute the same value."""
    value: memoryview = _NO_VALUE
    """In a load or a store, the chunk's slot in the transfer window. A store's is read-only."""
    group: int = 0
    """The index of the model's cache group."""
    position: int = 0
    """Counts chunks from the start of the prompt. Positions may have gaps."""
    chain: int = 0
    """In a store or a hint, the id of the request's chain; 0 if there is none."""
    offset: int = 0
    """Where `value` starts in `Env.window`, for a client that takes addresses."""
    peer: str = ""
    """In a lookup or a load, the `Traits.peer_address` of another host's connector that probably has the chunk.

    It is the same for all chunks of a call, and empty unless `Traits.reads_peers` is set. It comes from a request's
    body, so use it only to choose among configured peers.
    """
    tenant: bytes = b""
    """In a load or a store, the 16 opaque bytes that label the requests of one cache salt; empty without a salt."""
    reason: str = ""
    """Why the chunk failed; see `fail`."""

    def fail(self, reason: str | BaseException) -> Outcome:
        """Tells the operator why the chunk's load or store failed, and returns FAILED."""
        self.reason = str(reason) or type(reason).__name__
        return Outcome.FAILED

    def fill(self, stored: bytes | bytearray | memoryview | None) -> Outcome:
        """Copies what the store holds into the slot, and returns the load's outcome. None stands for an absent key."""
        if stored is None:
            return Outcome.MISSING
        if len(stored) != len(self.value):
            return self.fail(f"the value has {len(stored)} bytes, and its slot {len(self.value)}")
        self.value[:] = stored
        return Outcome.LOADED


@dataclass(frozen=True)
class Stat:
    """One figure for the host's reports and metrics."""

    name: str
    """In snake_case, as in "evicted_chunks"."""
    value: int
    gauge: bool = False
    """Marks a level that can fall, rather than a count since the start."""
    source: str = ""
    """The tier that the figure is about; empty for the connector as a whole."""
    tenant: bytes = b""
    """The tenant that a gauge is about. Start the name with "tenant_", and report at most the 32 largest."""


@dataclass(frozen=True, kw_only=True)
class Health:
    """The state of one store behind a connector."""

    down: bool = False
    """The store does not work just now. `last_error` then says why."""
    last_error: str = ""
    """The latest failure, even if that is over."""
    last_error_at: float = 0
    """When that was, by `time.time`."""
    source: str = ""
    """The tier that it is about; empty for the connector as a whole."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How an open connector behaves. The conformance suite holds it to each."""

    concurrency: int = 4
    """How many loads and stores may run at once."""
    declines_stores: bool = False
    """A store may be declined although there is room."""
    persistent: bool = False
    """What was stored and flushed survives SIGKILL."""
    shared: bool = False
    """Other hosts may be using the same store, and each sees what the others keep."""
    lookup_sources: bool = False
    """A lookup answers each hit with a `Result`, whose source is the one that a load would report."""
    notices: bool = False
    """It tells `Env.notify` of the chunks that it gains and loses."""
    reads_peers: bool = False
    """Lookups and loads use `Chunk.peer`."""
    peer_address: str = ""
    """The HOST:PORT by which other hosts can name this connector as their peer; empty if they cannot read from it."""


class Role(enum.Enum):
    """Limits the calls that a connector gets."""

    BOTH = 0
    PRODUCER = 1
    """Gets no lookups and no loads."""
    CONSUMER = 2
    """Gets no stores."""


@dataclass(frozen=True, kw_only=True)
class Env:
    """What the host tells a connector when it opens it. Times are in seconds."""

    namespace: str
    """The scope of `Connector.reset`. It is any text. Keys of different namespaces never collide."""
    role: Role
    max_value_bytes: int
    window: memoryview
    """The memory that every value lies in, for registering with a device. Touch only the slots of running calls."""
    window_path: Path
    """Lets a helper process map the window."""
    lookup_timeout: float
    job_timeout: float
    cancel_grace: float
    """How long a cancelled call may stay open before the process is killed."""
    generation: int
    """0 on the first start, and another number on each restart."""
    dir: Path
    """The directory that relative paths in the options start at."""
    logger: logging.Logger
    """Writes to the host's log."""
    notify: Notifier = field(default_factory=Notifier)
    """Takes the notices of a connector that declares `Traits.notices`."""


class Connector(ABC):
    """A key-value store for chunks of KV cache.

    The methods block, and are called from several threads at once. Their results match the chunks one to one. An
    exception fails the whole call; raise a `ConnectorError` to tell the host what to do.

    A chunk's value is lent: the host reuses it once the method returns, so keep a copy and never the view.

    Four methods are required. The SDK declares to the host whichever others are overridden.
    """

    traits = Traits()

    @abstractmethod
    def lookup(self, ctx: Context, chunks: list[Chunk]) -> Sequence[Outcome | Result]:
        """Answers HIT, MISS or PENDING for each chunk. A hit pins nothing."""

    @abstractmethod
    def load(self, ctx: Context, chunks: list[Chunk]) -> Sequence[Outcome | Result]:
        """Copies each chunk's bytes into its value, and answers LOADED, MISSING or FAILED."""

    @abstractmethod
    def store(self, ctx: Context, chunks: list[Chunk]) -> Sequence[Outcome] | None:
        """Keeps a copy of each value, and answers STORED, DECLINED or FAILED; None stands for all STORED.

        A key may arrive again with other valid bytes: keep either value, whole.
        """

    @abstractmethod
    def delete(self, ctx: Context, keys: list[bytes]) -> None:
        """Drops keys. An absent key is no error."""

    def reset(self, ctx: Context) -> None:
        """Drops everything in `Env.namespace`, and nothing outside it."""
        raise NotImplementedError

    def drop_tenant(self, ctx: Context, tenant: bytes) -> None:
        """Drops every chunk in `Env.namespace` that was stored with this `Chunk.tenant`, and no other."""
        raise NotImplementedError

    def flush(self, ctx: Context) -> None:
        """Waits for the background work of the calls that have returned. It is also called before `close`."""
        raise NotImplementedError

    def stats(self, ctx: Context) -> Sequence[Stat]:
        """Returns figures for the host's reports and metrics."""
        raise NotImplementedError

    def health(self) -> Sequence[Health]:
        """Shows failures that calls do not, as when the connector opens while its store is down. It must not block."""
        raise NotImplementedError

    def hint(self, chain: list[Chunk]) -> None:
        """Gets all the chunks that one request could use, by position, before its calls. It must not block.

        A chunk is of no use without those before it, so tails are best evicted before heads.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Cleans up after the last call."""
        raise NotImplementedError


def overrides(connector: Connector, method: str) -> bool:
    return getattr(type(connector), method) is not getattr(Connector, method)
