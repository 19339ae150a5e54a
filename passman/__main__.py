"""The `passman` command. Until a command runs there is nothing to clean up, so Ctrl-C just ends the process."""

import atexit
import gc
import signal


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job starts with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(1_000_000)  # imports and passes make little garbage
    atexit.register(gc.freeze)  # nor is it worth looking for any on the way out
    from passman import cli

    cli.main(prog_name="passman")


if __name__ == "__main__":
    main()
