"""The entry point. It imports only the standard library, so it can say which extra is missing."""

import gc
import io
import sys
from contextlib import suppress

from moescope_collector.errors import MissingExtraError, UserError

FAILED, INTERRUPTED = 1, 130


def main() -> None:
    gc.set_threshold(50_000)  # at the default, looking for cycles takes a fifth of the time for a request
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)  # the terminal may not be UTF-8
    status = run(sys.argv[1:])
    with suppress(OSError, AttributeError):  # or Python would report what could not be written once more
        sys.stdout.close()
    gc.freeze()  # or Python would look for cycles among all that was imported, only to exit
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """The exit status. Whatever the user can fix is told in one message."""
    try:
        from moescope_collector.cli.commands import invoke

        return invoke(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except ModuleNotFoundError as error:
        extra = arguments[0] if arguments[:1] in (["demo"], ["grafana"]) else "collector"
        message = str(MissingExtraError(extra, error.name))
    except (UserError, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "There is not enough memory for this."
    safe = "".join(c if c.isprintable() or c == "\n" else " " for c in message)  # it may quote any server
    print(f"moescope: {safe}", file=sys.stderr)
    return FAILED


if __name__ == "__main__":
    main()
