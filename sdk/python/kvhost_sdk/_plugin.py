"""A connector's process: the handshake, the gRPC service and opening."""

import functools
import json
import mmap
import os
import select
import signal
import sys
import threading
import urllib.parse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from socket import gaierror
from typing import Any, Generic, TypeVar

import grpc

from . import _connector_pb2 as pb
from . import _logs, _options
from ._connector import Connector, Env, Role
from ._dispatch import encode_error
from ._errors import ConnectorError, Unavailable
from ._notices import Notifier
from ._session import Outbox, Session

Options = TypeVar("Options")

_CONTRACT_VERSION = 1


class Plugin(Generic[Options]):
    """A connector's name, options and constructor.

    The operator's options are decoded into the dataclass `options` (see `option`), and handed to `open`, which is
    usually the connector's class. To refuse them, it raises a ValueError that names the option and the fix.
    `version` is the connector's own, for reports.
    """

    def __init__(
        self,
        name: str,
        summary: str,
        options: type[Options],
        open: Callable[[Env, Options], Connector],
        *,
        version: str = "",
    ) -> None:
        self.name = name
        self._description = pb.Description(
            name=name, summary=summary, version=version, options=list(_options.declare(options))
        )
        self._options = options
        self._open_connector = open

    def serve(self) -> None:
        """Runs the connector until its host stops it. Nothing may be printed to standard output before this.

        To debug a connector, start it yourself with KVHOST_PLUGIN_LISTEN set to the path of a Unix socket, and give
        the host that path as `connector.attach`.
        """
        socket = os.environ.get("KVHOST_PLUGIN_LISTEN")
        _logs.start(for_host=not socket)
        if socket:
            self._serve_attaching_hosts(socket)
        elif os.environ.get("KVHOST_PLUGIN") == "connector":
            self._serve_parent()
        else:
            sys.exit(f"This is a connector, which kvhost starts. Try: kvhost conform {self.name}")

    def _serve_parent(self) -> None:
        socket = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "socket")
        _leave_stopping_to_host()
        ended = threading.Event()
        server = self._listen(socket, on_session_end=ended.set)
        threading.Thread(target=_exit_with_host, daemon=True).start()
        print(f"1|{_CONTRACT_VERSION}|unix|{socket}|grpc", flush=True)
        # A process gets one session.
        ended.wait()
        server.stop(grace=1).wait()

    def _serve_attaching_hosts(self, socket: str) -> None:
        server = self._listen(socket, on_session_end=lambda: None)
        _logs.logger.info("waiting for a host; set connector.attach to %s", socket)
        try:
            server.wait_for_termination()
        except KeyboardInterrupt:
            server.stop(grace=None).wait()

    def _listen(self, socket: str, on_session_end: Callable[[], None]) -> grpc.Server:
        def session(messages: Iterator[pb.HostMessage], rpc: grpc.ServicerContext) -> Iterator[pb.ConnectorMessage]:
            rpc.add_callback(on_session_end)
            return self._session(messages)

        methods: dict[str, Any] = {
            "Describe": grpc.unary_unary_rpc_method_handler(
                lambda request, rpc: self._description, pb.DescribeRequest.FromString, pb.Description.SerializeToString
            ),
            "Session": grpc.stream_stream_rpc_method_handler(
                session, pb.HostMessage.FromString, pb.ConnectorMessage.SerializeToString
            ),
        }
        service = grpc.method_handlers_generic_handler("kvhost.connector.v1.Connector", methods)
        # gRPC's own tuning of the flow window pings the peer after most messages.
        tuning = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 8 << 20)]
        server = grpc.server(ThreadPoolExecutor(max_workers=8), [service], options=tuning)
        server.add_insecure_port(f"unix:{urllib.parse.quote(socket)}")
        server.start()
        return server

    def _session(self, messages: Iterator[pb.HostMessage]) -> Iterator[pb.ConnectorMessage]:
        try:
            session = self._open(next(messages).open)
            opened = session.declare()
        except BaseException as error:  # noqa: BLE001 - Whatever went wrong, the host should say so.
            refusal = ConnectorError(error) if isinstance(error, ValueError) else error
            store_down = isinstance(error, Unavailable | ConnectionError | TimeoutError | gaierror)
            yield pb.ConnectorMessage(opened=pb.Opened(error=encode_error(refusal), store_down=store_down))
            return
        yield pb.ConnectorMessage(opened=opened)
        for replies in session.serve(messages):
            yield pb.ConnectorMessage(replies=replies)

    def _open(self, request: pb.Open) -> Session:
        directory = Path(request.base_dir)
        options = _options.decode(self._options, json.loads(request.options_json or "{}"), directory)
        with open(request.window_path, "r+b") as file:
            window = memoryview(mmap.mmap(file.fileno(), request.window_bytes))
        outbox = Outbox()
        env = Env(
            namespace=request.namespace,
            role=Role(request.role),
            max_value_bytes=request.max_value_bytes,
            window=window,
            window_path=Path(request.window_path),
            lookup_timeout=request.lookup_timeout_micros / 1e6,
            job_timeout=request.job_timeout_micros / 1e6,
            cancel_grace=request.cancel_grace_micros / 1e6,
            generation=request.generation,
            dir=directory,
            logger=_logs.logger,
            notify=Notifier(outbox.put if request.want_notices else None),
        )
        return Session(self._open_connector(env, options), env, outbox)


def _leave_stopping_to_host() -> None:
    """A service manager may signal every process of a service at once, while the host still has stores for this one.
    The signals are caught rather than ignored, so that the connector's own children can be stopped as usual."""
    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGTERM, signal.SIGINT:
            usual = signal.signal(number, lambda *_: None)
            os.register_at_fork(after_in_child=functools.partial(signal.signal, number, usual))


def _exit_with_host() -> None:
    """Ends this process when nobody holds the other end of its standard output. The kernel kills only the host's own
    child with the host, and that may be a wrapper such as `uv run`."""
    poller = select.poll()
    poller.register(sys.stdout, 0)
    if any(events & select.POLLERR for _, events in poller.poll()):
        os._exit(1)
