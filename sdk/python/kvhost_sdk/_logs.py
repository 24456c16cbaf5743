"""Sends the logging module's records to the host's log."""

import json
import logging
import os
import traceback

from ._errors import Unavailable

_HOST_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
}

# The host drops the rest of a line of more than 16 KiB.
_LONGEST_FIELD = 6000


class _HostFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = next((name for name in ("error", "warn", "info") if record.levelno >= _HOST_LEVELS[name]), "debug")
        entry = {"@level": level, "@message": record.getMessage()[:_LONGEST_FIELD]}
        if record.name not in (logger.name, "root"):
            entry["@module"] = record.name
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)[-_LONGEST_FIELD:]
        return json.dumps(entry)


logger = logging.getLogger("kvhost")

_logged_places: set[tuple[object, ...]] = set()


def log_once(message: str, error: BaseException) -> None:
    """Logs an exception once for each place that raises it, with its traceback unless that place is ours."""
    stack = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    place = (type(error), *stack[-1:])
    if place in _logged_places:
        return
    _logged_places.add(place)
    if (
        isinstance(error, Unavailable)
        and stack
        and os.path.dirname(stack[-1][0].co_filename) == os.path.dirname(__file__)
    ):
        logger.warning("%s: %s", message, error)
    else:
        logger.warning(message, exc_info=error)


def start(for_host: bool) -> None:
    """Logs to standard error at the host's level. Other loggers than ours stop at info, since client libraries log
    whole requests below it."""
    level = _HOST_LEVELS.get(os.environ.get("KVHOST_PLUGIN_LOG_LEVEL") or "info", logging.CRITICAL)
    handler = logging.StreamHandler()
    if for_host:
        handler.setFormatter(_HostFormatter())
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logger.setLevel(level)
