"""The `graphc` command."""

import signal
import sys

from graphc import _native


def main() -> int:
    # Python's handler only sets a flag, which the Rust command would never look at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["graphc", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
