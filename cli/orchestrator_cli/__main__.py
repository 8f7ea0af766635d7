"""The entry point."""

import gc
import os
import sys


def start() -> None:
    # Imports make only objects that last, so collecting during them, or at exit, is wasted time.
    gc.disable()
    from orchestrator_cli.main import main

    gc.freeze()
    gc.enable()
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115  It is None when closed.
    main(prog_name="orchestrator")


if __name__ == "__main__":
    start()
