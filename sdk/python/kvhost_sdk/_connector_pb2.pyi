from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_BOTH: _ClassVar[Role]
    ROLE_PRODUCER: _ClassVar[Role]
    ROLE_CONSUMER: _ClassVar[Role]

class Op(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OP_UNSPECIFIED: _ClassVar[Op]
    OP_LOOKUP: _ClassVar[Op]
    OP_LOAD: _ClassVar[Op]
    OP_STORE: _ClassVar[Op]
    OP_DELETE: _ClassVar[Op]
    OP_RESET: _ClassVar[Op]
    OP_FLUSH: _ClassVar[Op]
    OP_STATS: _ClassVar[Op]
    OP_DROP_TENANT: _ClassVar[Op]

class NoticeKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NOTICE_KIND_UNSPECIFIED: _ClassVar[NoticeKind]
    NOTICE_KIND_HELD: _ClassVar[NoticeKind]
    NOTICE_KIND_DROPPED: _ClassVar[NoticeKind]
    NOTICE_KIND_CLEARED: _ClassVar[NoticeKind]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_FAILED: _ClassVar[Outcome]
    OUTCOME_HIT: _ClassVar[Outcome]
    OUTCOME_MISS: _ClassVar[Outcome]
    OUTCOME_PENDING: _ClassVar[Outcome]
    OUTCOME_LOADED: _ClassVar[Outcome]
    OUTCOME_MISSING: _ClassVar[Outcome]
    OUTCOME_STORED: _ClassVar[Outcome]
    OUTCOME_DECLINED: _ClassVar[Outcome]

class ErrorClass(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ERROR_CLASS_UNAVAILABLE: _ClassVar[ErrorClass]
    ERROR_CLASS_FULL: _ClassVar[ErrorClass]
    ERROR_CLASS_DENIED: _ClassVar[ErrorClass]
    ERROR_CLASS_TOO_LARGE: _ClassVar[ErrorClass]
    ERROR_CLASS_FATAL: _ClassVar[ErrorClass]
ROLE_BOTH: Role
ROLE_PRODUCER: Role
ROLE_CONSUMER: Role
OP_UNSPECIFIED: Op
OP_LOOKUP: Op
OP_LOAD: Op
OP_STORE: Op
OP_DELETE: Op
OP_RESET: Op
OP_FLUSH: Op
OP_STATS: Op
OP_DROP_TENANT: Op
NOTICE_KIND_UNSPECIFIED: NoticeKind
NOTICE_KIND_HELD: NoticeKind
NOTICE_KIND_DROPPED: NoticeKind
NOTICE_KIND_CLEARED: NoticeKind
OUTCOME_FAILED: Outcome
OUTCOME_HIT: Outcome
OUTCOME_MISS: Outcome
OUTCOME_PENDING: Outcome
OUTCOME_LOADED: Outcome
OUTCOME_MISSING: Outcome
OUTCOME_STORED: Outcome
OUTCOME_DECLINED: Outcome
ERROR_CLASS_UNAVAILABLE: ErrorClass
ERROR_CLASS_FULL: ErrorClass
ERROR_CLASS_DENIED: ErrorClass
ERROR_CLASS_TOO_LARGE: ErrorClass
ERROR_CLASS_FATAL: ErrorClass

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("name", "summary", "options", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    summary: str
    options: _containers.RepeatedCompositeFieldContainer[Option]
    version: str
    def __init__(self, name: _Optional[str] = ..., summary: _Optional[str] = ..., options: _Optional[_Iterable[_Union[Option, _Mapping]]] = ..., version: _Optional[str] = ...) -> None: ...

class Option(_message.Message):
    __slots__ = ("name", "type", "default_json", "doc", "secret")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_JSON_FIELD_NUMBER: _ClassVar[int]
    DOC_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    default_json: str
    doc: str
    secret: bool
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., default_json: _Optional[str] = ..., doc: _Optional[str] = ..., secret: bool = ...) -> None: ...

class HostMessage(_message.Message):
    __slots__ = ("open", "batch")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    open: Open
    batch: Batch
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ...) -> None: ...

class ConnectorMessage(_message.Message):
    __slots__ = ("opened", "replies")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    replies: Replies
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., replies: _Optional[_Union[Replies, _Mapping]] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("options_json", "base_dir", "namespace", "role", "max_value_bytes", "window_path", "window_bytes", "lookup_timeout_micros", "job_timeout_micros", "discovery", "generation", "cancel_grace_micros", "want_notices")
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    BASE_DIR_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    MAX_VALUE_BYTES_FIELD_NUMBER: _ClassVar[int]
    WINDOW_PATH_FIELD_NUMBER: _ClassVar[int]
    WINDOW_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_TIMEOUT_MICROS_FIELD_NUMBER: _ClassVar[int]
    JOB_TIMEOUT_MICROS_FIELD_NUMBER: _ClassVar[int]
    DISCOVERY_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    CANCEL_GRACE_MICROS_FIELD_NUMBER: _ClassVar[int]
    WANT_NOTICES_FIELD_NUMBER: _ClassVar[int]
    options_json: str
    base_dir: str
    namespace: str
    role: Role
    max_value_bytes: int
    window_path: str
    window_bytes: int
    lookup_timeout_micros: int
    job_timeout_micros: int
    discovery: Discovery
    generation: int
    cancel_grace_micros: int
    want_notices: bool
    def __init__(self, options_json: _Optional[str] = ..., base_dir: _Optional[str] = ..., namespace: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., max_value_bytes: _Optional[int] = ..., window_path: _Optional[str] = ..., window_bytes: _Optional[int] = ..., lookup_timeout_micros: _Optional[int] = ..., job_timeout_micros: _Optional[int] = ..., discovery: _Optional[_Union[Discovery, _Mapping]] = ..., generation: _Optional[int] = ..., cancel_grace_micros: _Optional[int] = ..., want_notices: bool = ...) -> None: ...

class Discovery(_message.Message):
    __slots__ = ("builtin", "dirs")
    class BuiltinEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Command
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Command, _Mapping]] = ...) -> None: ...
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    DIRS_FIELD_NUMBER: _ClassVar[int]
    builtin: _containers.MessageMap[str, Command]
    dirs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, builtin: _Optional[_Mapping[str, Command]] = ..., dirs: _Optional[_Iterable[str]] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("argv",)
    ARGV_FIELD_NUMBER: _ClassVar[int]
    argv: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, argv: _Optional[_Iterable[str]] = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("error", "concurrency", "can_reset", "can_flush", "can_stats", "declines_stores", "persistent", "shared", "children_json", "ordered_batches", "lookup_sources", "can_drop_tenant", "notices", "reads_peers", "peer_address", "explains_failures", "store_down")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    CAN_RESET_FIELD_NUMBER: _ClassVar[int]
    CAN_FLUSH_FIELD_NUMBER: _ClassVar[int]
    CAN_STATS_FIELD_NUMBER: _ClassVar[int]
    DECLINES_STORES_FIELD_NUMBER: _ClassVar[int]
    PERSISTENT_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_JSON_FIELD_NUMBER: _ClassVar[int]
    ORDERED_BATCHES_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_SOURCES_FIELD_NUMBER: _ClassVar[int]
    CAN_DROP_TENANT_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    READS_PEERS_FIELD_NUMBER: _ClassVar[int]
    PEER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    EXPLAINS_FAILURES_FIELD_NUMBER: _ClassVar[int]
    STORE_DOWN_FIELD_NUMBER: _ClassVar[int]
    error: Error
    concurrency: int
    can_reset: bool
    can_flush: bool
    can_stats: bool
    declines_stores: bool
    persistent: bool
    shared: bool
    children_json: _containers.RepeatedScalarFieldContainer[str]
    ordered_batches: bool
    lookup_sources: bool
    can_drop_tenant: bool
    notices: bool
    reads_peers: bool
    peer_address: str
    explains_failures: bool
    store_down: bool
    def __init__(self, error: _Optional[_Union[Error, _Mapping]] = ..., concurrency: _Optional[int] = ..., can_reset: bool = ..., can_flush: bool = ..., can_stats: bool = ..., declines_stores: bool = ..., persistent: bool = ..., shared: bool = ..., children_json: _Optional[_Iterable[str]] = ..., ordered_batches: bool = ..., lookup_sources: bool = ..., can_drop_tenant: bool = ..., notices: bool = ..., reads_peers: bool = ..., peer_address: _Optional[str] = ..., explains_failures: bool = ..., store_down: bool = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("hints", "calls", "cancels", "ordered")
    HINTS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CANCELS_FIELD_NUMBER: _ClassVar[int]
    ORDERED_FIELD_NUMBER: _ClassVar[int]
    hints: _containers.RepeatedCompositeFieldContainer[Chain]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    cancels: _containers.RepeatedScalarFieldContainer[int]
    ordered: bool
    def __init__(self, hints: _Optional[_Iterable[_Union[Chain, _Mapping]]] = ..., calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ..., cancels: _Optional[_Iterable[int]] = ..., ordered: bool = ...) -> None: ...

class Chain(_message.Message):
    __slots__ = ("id", "runs")
    ID_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    id: int
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, id: _Optional[int] = ..., runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("group", "first", "reachable", "keys", "slots")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    REACHABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    group: int
    first: int
    reachable: _containers.RepeatedScalarFieldContainer[bool]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    def __init__(self, group: _Optional[int] = ..., first: _Optional[int] = ..., reachable: _Optional[_Iterable[bool]] = ..., keys: _Optional[_Iterable[bytes]] = ..., slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("offset", "length")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("id", "op", "runs", "chain", "tenant", "peer")
    ID_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    id: int
    op: Op
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    chain: int
    tenant: bytes
    peer: str
    def __init__(self, id: _Optional[int] = ..., op: _Optional[_Union[Op, str]] = ..., runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ..., chain: _Optional[int] = ..., tenant: _Optional[bytes] = ..., peer: _Optional[str] = ...) -> None: ...

class Replies(_message.Message):
    __slots__ = ("replies", "notices")
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    notices: _containers.RepeatedCompositeFieldContainer[Notice]
    def __init__(self, replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., notices: _Optional[_Iterable[_Union[Notice, _Mapping]]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("kind", "source", "keys")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    kind: NoticeKind
    source: str
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, kind: _Optional[_Union[NoticeKind, str]] = ..., source: _Optional[str] = ..., keys: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "error", "outcomes", "sources", "stats", "reasons", "health")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: Error
    outcomes: _containers.RepeatedScalarFieldContainer[Outcome]
    sources: _containers.RepeatedScalarFieldContainer[str]
    stats: _containers.RepeatedCompositeFieldContainer[Stat]
    reasons: _containers.RepeatedScalarFieldContainer[str]
    health: _containers.RepeatedCompositeFieldContainer[Health]
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., outcomes: _Optional[_Iterable[_Union[Outcome, str]]] = ..., sources: _Optional[_Iterable[str]] = ..., stats: _Optional[_Iterable[_Union[Stat, _Mapping]]] = ..., reasons: _Optional[_Iterable[str]] = ..., health: _Optional[_Iterable[_Union[Health, _Mapping]]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("message",)
    CLASS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ..., **kwargs) -> None: ...

class Health(_message.Message):
    __slots__ = ("source", "down", "last_error", "last_error_unix_micros")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_UNIX_MICROS_FIELD_NUMBER: _ClassVar[int]
    source: str
    down: bool
    last_error: Error
    last_error_unix_micros: int
    def __init__(self, source: _Optional[str] = ..., down: bool = ..., last_error: _Optional[_Union[Error, _Mapping]] = ..., last_error_unix_micros: _Optional[int] = ...) -> None: ...

class Stat(_message.Message):
    __slots__ = ("source", "name", "value", "gauge", "tenant")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    GAUGE_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    source: str
    name: str
    value: int
    gauge: bool
    tenant: bytes
    def __init__(self, source: _Optional[str] = ..., name: _Optional[str] = ..., value: _Optional[int] = ..., gauge: bool = ..., tenant: _Optional[bytes] = ...) -> None: ...
