"""The command line. Each command has a file, and imports what is slow only when it runs."""

from convtwin.cli import process


def main() -> None:
    with process.as_a_command():
        from convtwin.cli.commands import app  # late, so that an early Ctrl-C ends cleanly too

        app(prog_name="convtwin")
