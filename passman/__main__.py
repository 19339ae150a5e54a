"""The `passman` command. Until a command runs there is nothing to clean up, so Ctrl-C just ends the process."""

import signal


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job starts with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from passman import cli

    cli.main(prog_name="passman")


if __name__ == "__main__":
    main()
