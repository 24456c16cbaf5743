"""All that the author of a kvhost connector needs.

A connector is a key-value store for chunks of KV cache. Subclass `Connector`, or `KeyByKey` for a store that takes
one key in each request. Wrap it in a `Plugin`, and make `Plugin.serve` the program `kvhost-connector-NAME`.

The SDK owns the stream to the host, the threads, cancellation, errors, options and logging. The host owns keys,
checksums, deadlines and retries, so a connector needs no defensive code for them.
"""

from ._connector import Chunk, Connector, Env, Health, Outcome, Result, Role, Stat, Traits
from ._context import Context
from ._errors import Cancelled, ConnectorError, Denied, Fatal, Full, TooLarge, Unavailable
from ._keybykey import KeyByKey
from ._notices import Notifier
from ._options import option
from ._plugin import Plugin
from ._scalars import Size

__all__ = [
    "Cancelled",
    "Chunk",
    "Connector",
    "ConnectorError",
    "Context",
    "Denied",
    "Env",
    "Fatal",
    "Full",
    "Health",
    "KeyByKey",
    "Notifier",
    "Outcome",
    "Plugin",
    "Result",
    "Role",
    "Size",
    "Stat",
    "TooLarge",
    "Traits",
    "Unavailable",
    "option",
]
