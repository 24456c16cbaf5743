"""The `kvhost` command that the wheel puts on PATH."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and kvhost would inherit that.
    program = str(Path(__file__).with_name("kvhost"))
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
