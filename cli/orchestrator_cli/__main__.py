"""The entry point."""

import gc


def start() -> None:
    # Imports make only objects that last, so collecting during them, or at exit, is wasted time.
    gc.disable()
    from orchestrator_cli.main import main

    gc.freeze()
    gc.enable()
    main(prog_name="orchestrator")


if __name__ == "__main__":
    start()
