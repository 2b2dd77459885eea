"""The `graphc` command."""

import signal
import sys

from graphc import _native


def main() -> int:
    arguments = sys.argv[1:]
    file = next((argument for argument in arguments if argument.endswith((".py", ".gir"))), "")
    if arguments[:1] == ["check"] and file.endswith(".py"):
        from graphc._check import command

        return command.main(arguments[1:])
    # Python's handler only sets a flag, which the Rust command would never look at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["graphc", *arguments])


if __name__ == "__main__":
    sys.exit(main())
