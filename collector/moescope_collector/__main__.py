"""The entry point. It imports only the standard library, so it can say which extra is missing."""

import io
import sys

from moescope_collector.errors import MissingExtraError, UserError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from moescope_collector.cli.commands import app

        app(prog_name="moescope")
    except ModuleNotFoundError as error:
        sys.exit(f"moescope: {MissingExtraError('collector', error.name)}")
    except UserError as error:
        sys.exit(f"moescope: {error}")


if __name__ == "__main__":
    main()
