"""`layby worker` for the demo's agents, in a process that cannot outlive the demo."""

import os
import sys
import threading


def _end_with_the_demo() -> None:
    # Only the demo holds the other end of this pipe, so it closes however the demo ends.
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_demo, daemon=True).start()

    from layby.cli.main import main

    sys.argv[1:1] = ["worker"]
    main()
