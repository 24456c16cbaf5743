"""The error classes, which tell the host what to do."""


class ConnectorError(Exception):
    """Fails a whole call. An exception of any other type counts as `Unavailable`, and its traceback is logged."""


class Unavailable(ConnectorError):
    """The store cannot be reached just now. If that goes on, the host sends only a probe now and then.

    Raised while opening, it lets a server start without the connector and try again. So do the standard library's
    `ConnectionError`, `TimeoutError` and `socket.gaierror`.
    """


class Full(ConnectorError):
    """There is no room. The host drops the store."""


class Denied(ConnectorError):
    """The store refuses the credentials. The host treats it as unavailable."""


class TooLarge(ConnectorError):
    """A value is too long to keep. The host drops the store."""


class Fatal(ConnectorError):
    """This process cannot go on. The host kills it and starts another."""


class Cancelled(ConnectorError):
    """The host no longer waits for the call. `Context.check` raises it."""
