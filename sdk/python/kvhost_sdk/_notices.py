"""Notices of what a connector holds, which the host passes on to routers."""

from collections.abc import Callable, Sequence

from . import _connector_pb2 as pb

# Bounds one notice, so that messages can be split between notices.
_NOTICE_KEYS = 4096


class Notifier:
    """For a connector that declares `Traits.notices`. Any thread may call it, and it does not block.

    The last notice about a key counts, so call it under the lock that guards the change. A source is as in a `Result`:
    one whose last part is "memory" is announced as the medium CPU, and any other as STORAGE.
    """

    def __init__(self, send: Callable[[pb.Notice], None] | None = None) -> None:
        self._send = send

    def __bool__(self) -> bool:
        """Whether the host wants notices. If it does not, the methods do nothing."""
        return self._send is not None

    def held(self, source: str, *keys: bytes) -> None:
        """Reports keys that a source has. It may be repeated."""
        self._notify(pb.NOTICE_KIND_HELD, source, keys)

    def dropped(self, source: str, *keys: bytes) -> None:
        """Reports keys that a source no longer has, for whatever reason."""
        self._notify(pb.NOTICE_KIND_DROPPED, source, keys)

    def cleared(self, source: str) -> None:
        """Reports that a source is empty. The source "" stands for all."""
        if self._send:
            self._send(pb.Notice(kind=pb.NOTICE_KIND_CLEARED, source=source))

    def _notify(self, kind: pb.NoticeKind, source: str, keys: Sequence[bytes]) -> None:
        if self._send:
            for start in range(0, len(keys), _NOTICE_KEYS):
                self._send(pb.Notice(kind=kind, source=source, keys=keys[start : start + _NOTICE_KEYS]))
