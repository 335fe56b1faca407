"""The flags that commands share. Each is defined once, so that it means the same everywhere."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from moescope_collector.cli.sources import DEFAULT_LAST, Selection, Target
from moescope_collector.errors import UserError

Command = Callable[..., None]
Decorator = Callable[[Any], Any]

FORMATS = "SGLang's .pt or .json, .npy, .npz, CSV or Parquet"
ABOUT_FILE = f"FILE is {FORMATS}. Without one, it takes the collector's data."
COUNT = click.IntRange(min=1)


def path_option(name: str, *aliases: str, metavar: str = "FILE", help: str) -> Decorator:
    """What is wrong with a path is told by the code that opens it."""
    return click.option(name, *aliases, type=Path, metavar=metavar, help=help)


def last(default: str | None = None) -> Decorator:
    usual = default or f"{DEFAULT_LAST}; all of a file"
    words = f"How far to look back, such as 90s, 15m or 2d. [default: {usual}]"
    return click.option("--last", default=default, show_default=False, metavar="LENGTH", help=words)


def limit(default: int, most: int | None = None) -> Decorator:
    return click.option(
        "--limit", type=click.IntRange(1, most), default=default, metavar="N", help="How many to list."
    )


def score_on(usual: str, *aliases: str) -> Decorator:
    return path_option("--score-on", *aliases, help=f"Later traffic to score on. [default: {usual}]")


def _no_model_name(_: click.Context, __: click.Parameter, file: Path | None) -> Path | None:
    """`moescope hot my-model` is an easy slip."""
    with suppress(OSError):  # the code that opens it tells of other faults
        if file and not file.exists():
            raise UserError(f"There is no file {file}. To choose a stored model, give --model.")
    return file


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")

SHARED: dict[str, Decorator] = {
    "file": click.argument("file", type=Path, required=False, callback=_no_model_name),
    "model": click.option("--model", metavar="NAME", help="By default, the one that was active last."),
    "revision": click.option("--revision", metavar="NAME", help="By default, the model's newest."),
    "phase": click.option("--phase", metavar="NAME", help="prefill or decode. By default, all traffic."),
    "replica": click.option("--replica", metavar="NAME", help="By default, the traffic of all."),
    "last": last(),
    "until": click.option(
        "--until",
        metavar="TIME",
        help="Look back from then: 2h (ago), or 2027-01-31T14:00 in UTC. [default: now]",
    ),
    "experts": click.option(
        "--experts",
        type=COUNT,
        metavar="N",
        help="Experts per layer, for a file that does not say, such as one of ids.",
    ),
    "collector": click.option(
        "--collector", metavar="URL", help="Its address. [default: MOESCOPE_URL, or the one on this machine]"
    ),
    "config": path_option("--config", help="Settings in TOML. [default: MOESCOPE_CONFIG]"),
}


def target(command: Command) -> Command:
    """Adds the flags of a `Target`, which the command takes as its first argument."""
    return _gathered(Target, command, ())


def selection(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """The same for a `Selection`."""
    return lambda command: _gathered(Selection, command, without)


def _gathered(kind: type[Target], command: Command, without: tuple[str, ...]) -> Command:
    own = {each.name for each in fields(kind)}.difference(without)

    @wraps(command)
    def gathering(**values: Any) -> None:
        gathered = kind(**{name: values.pop(name) for name in own})
        command(gathered, **values)

    for name in reversed(SHARED):
        if name in own:
            SHARED[name](gathering)
    return gathering
