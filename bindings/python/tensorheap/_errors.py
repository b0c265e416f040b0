"""One exception class for each error code of the protocol."""


class Error(Exception):
    """The base of all errors. The message names the cause and, where there is one, the remedy."""

    code = "system"
    """The name of the error code, as in the C++ client."""


class InvalidArgument(Error, ValueError):
    """A value that can never be right."""

    code = "invalid_argument"


class TooLarge(Error, ValueError):
    """A size overflows, or a stated limit is passed."""

    code = "too_large"


class UnknownHeap(Error):
    """No heap has that name."""

    code = "unknown_heap"


class UnknownDevice(Error):
    """The configuration has no such device."""

    code = "unknown_device"


class UnknownFormat(Error, ValueError):
    """No pixel format or dtype has that name."""

    code = "unknown_format"


class UnknownToken(Error):
    """The token was never issued, or its buffer is gone."""

    code = "unknown_token"


class NotFound(Error, LookupError):
    """No such buffer, stream, tensor, field or file."""

    code = "not_found"


class AlreadyPublished(Error):
    """The stream has a live publisher."""

    code = "already_published"


class LayoutMismatch(Error):
    """The layout is not the one that was expected."""

    code = "layout_mismatch"


class Conflict(Error):
    """Two parties' needs cannot both be met."""

    code = "conflict"


class NoSuitableHeap(Error):
    """No heap on this machine meets the needs."""

    code = "no_suitable_heap"


class Exhausted(Error):
    """A heap or an arena is full."""

    code = "exhausted"


class QuotaExceeded(Error):
    """The client or its user is at a quota."""

    code = "quota_exceeded"


class PermissionDenied(Error, PermissionError):
    """The configuration or the owner does not allow it."""

    code = "permission_denied"


class ReadOnly(Error):
    """A write to memory that was lent or shared for reading."""

    code = "read_only"


class Timeout(Error, TimeoutError):
    """The wait ended first. Nothing was lost."""

    code = "timeout"


class EndOfStream(Error):
    """The publisher has finished and the queue is empty."""

    code = "end_of_stream"


class HoldLimit(Error):
    """The subscriber already holds as many frames as it asked for."""

    code = "hold_limit"


class Closed(Error):
    """The handle was released, sent or closed."""

    code = "closed"


class Forked(Error):
    """The handle belongs to the parent of this process."""

    code = "forked"


class NoDaemon(Error, ConnectionError):
    """Nothing answers in the runtime directory."""

    code = "no_daemon"


class StateLost(Error):
    """The daemon started afresh, and no longer knows this client."""

    code = "state_lost"


class OutOfFds(Error):
    """This process or the daemon has no file descriptor left."""

    code = "out_of_fds"


class ClientStalled(Error):
    """The client has not read what the daemon sent it."""

    code = "client_stalled"


class ProtocolError(Error):
    """A peer sent something malformed, or speaks another version."""

    code = "protocol"


class Unsupported(Error):
    """This machine, library or kind of memory cannot do that."""

    code = "unsupported"


class Busy(Error):
    """Something else is using it right now."""

    code = "busy"


class Interrupted(Error):
    """A signal ended the wait."""

    code = "interrupted"


class SystemFailure(Error):
    """A system call or an outside library failed."""

    code = "system"


class BadFile(Error):
    """A configuration, model or other file is malformed."""

    code = "bad_file"


class RequestFailed(Error):
    """A worker failed the request or released it unanswered, or two workers died with it."""

    code = "request_failed"


class UnknownField(NotFound, KeyError):
    """What a record's mappings raise, since users of a mapping expect a KeyError."""

    # A KeyError would show its message in quotes.
    __str__ = NotFound.__str__


BY_CODE = {error.code: error for error in Error.__subclasses__()}
