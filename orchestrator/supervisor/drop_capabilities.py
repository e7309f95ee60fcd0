"""Runs a command without the means to change mounts: python3 drop_capabilities.py COMMAND...

It does what enter.sh has setpriv do, in an image that lacks that. It runs on the image's own Python.
"""

import ctypes
import os
import signal
import sys

_DROPPED = (19, 21)  # CAP_SYS_PTRACE and CAP_SYS_ADMIN
_PR_CAPBSET_DROP = 24
_VERSION_3 = 0x20080522  # of capget and capset
_INHERITABLE = 2  # its place among the effective, permitted and inheritable sets


def _check(status: int) -> None:
    if status:
        sys.exit("stagectl: root could not give up its capabilities: " + os.strerror(ctypes.get_errno()))


def main() -> None:
    """Take the capabilities out of both sets from which root's next program gets its own, and start that."""
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()
    _check(libc.capget(header, sets))
    for capability in _DROPPED:
        _check(libc.prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability), 0, 0, 0))
        sets[_INHERITABLE] &= ~(1 << capability)
    _check(libc.capset(header, sets))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
