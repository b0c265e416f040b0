"""The work of `tensorheap record`, `replay` and `bridge`, which start it with checked options."""

import importlib
import resource
import signal
import sys

from tensorheap._errors import Error
from tensorheap._extras.support import Options, say

#: By command: the extra of this package that has its libraries.
_EXTRAS = {"record": "record", "replay": "record", "bridge": "bridge"}
#: As the CLI's.
_STATUSES = {"invalid_argument": 2, "no_daemon": 3, "not_found": 4, "permission_denied": 5}


def main() -> int:
    command = sys.argv[1] if sys.argv[1:] else ""
    if command not in _EXTRAS:
        say("run `tensorheap record`, `tensorheap replay` or `tensorheap bridge`")
        return 2
    try:
        module = importlib.import_module(f"{__name__}.{command}")
    except ModuleNotFoundError as error:
        extra = f"tensorheap[{_EXTRAS[command]}]"
        say(f"{command} needs the Python module {error.name}. Run: pip install '{extra}'")
        return 1
    # Each waiting frame of each stream takes a descriptor.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    try:
        module.run(Options(sys.argv[2:]))
    except KeyboardInterrupt:
        return 0
    except Error as error:
        say(str(error))
        return _STATUSES.get(error.code, 1)
    return 0
