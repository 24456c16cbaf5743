"""Keeps one kvhost running. The plugins below it are kvhost's to keep."""

import logging

from kvhost_client.child import Child, Message
from kvhost_client.metrics import Metrics, Sink
from kvhost_client.settings import Settings
from kvhost_client.starter import Starter


class Keeper:
    def __init__(self, settings: Settings, hello: Message, sink: Sink | None, logger: logging.Logger) -> None:
        """Start the first kvhost and wait for it: an error now is one for the user to mend."""
        fds = [segment["fd"] for segment in hello["segments"]]
        hello = {**hello, "overrides": settings.overrides()}
        command = settings.command()
        self._starter = Starter(
            lambda restarts: Child(command, fds, hello | {"restarts": restarts}, settings.silence_timeout), logger
        )
        self._metrics = Metrics(sink)
        self._logger = logger
        # What kvhost last said of itself.
        self.status: Message = {}
        # Where it keeps chunks, in a few words.
        self.connector = ""
        child = self._starter.first.result()
        self.child: Child | None = child
        while not child.ready and child.failure is None:
            child.wait()
            self.receive()
        if child.failure is not None:
            self.close()
            raise RuntimeError(f"kvhost could not start: {child.failure}")

    @property
    def ready(self) -> bool:
        return self.child is not None and self.child.ready

    def send(self, message: Message) -> bool:
        """Queue a message, and return whether there is a kvhost to take it."""
        if self.child is None or not self.child.ready:
            return False
        self.child.queue(message)
        return True

    def flush(self) -> None:
        if self.child is not None:
            self.child.flush()

    def wait(self) -> None:
        """Send what is queued, and pause briefly for news."""
        if self.child is not None:
            self.child.wait()

    def receive(self) -> list[Message]:
        """Return the reports that have come. It never blocks."""
        if self.child is None:
            self.child = self._starter.take_replacement()
        reports = self.child.receive() if self.child is not None else []
        for report in reports:
            self.connector = report.get("connector", self.connector)
            if "status" in report:
                self.status = report["status"]
                self._metrics.observe(self.status)
        return reports

    def replace_if_gone(self) -> bool:
        """Go over to the next kvhost if this one has ended, and with it every job that it had."""
        if self.child is None or not self.child.gone():
            return False
        self._logger.warning("Restarting kvhost, because %s", self.child.failure)
        self._metrics.restarted()
        self.child.close()
        self.child = None
        # On an idle engine it has been ready for long. It has had no requests, so only its status can come.
        self.receive()
        return True

    def close(self) -> None:
        self._starter.close(self.child)
        self.child = None
