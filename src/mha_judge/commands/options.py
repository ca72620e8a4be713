"""Argument types and flags that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from ..files import blaming
from ..judging.outcome import Limits


def bounded(kind: type, least: float, most: float = 1e9) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "whole number" if kind is int else "number"
            raise ArgumentTypeError(f"{text!r} is not a {noun} from {least:g} to {most:.0f}")
        return value

    return parse


def submission(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() == ".json":
        raise ArgumentTypeError(f"{path} is no Python file; a case file goes after --cases")
    with blaming(path), path.open("rb"):
        return path


def add_limits(parser: ArgumentParser, default: Limits) -> None:
    parser.add_argument(
        "--time-limit",
        type=bounded(float, 1e-6),
        default=default.seconds,
        metavar="SECONDS",
        help="for one call (default: %(default)g)",
    )
    parser.add_argument(
        "--memory-limit",
        type=bounded(float, 1),
        default=default.memory_mib,
        metavar="MIB",
        help="for the whole worker process (default: %(default)g)",
    )


def limits(args: Namespace) -> Limits:
    return Limits(args.time_limit, args.memory_limit)


def changed_flags(args: Namespace, **defaults: object) -> list[object]:
    """The flags that a rerun needs: those that differ from their defaults."""
    defaults.update(time_limit=Limits.seconds, memory_limit=Limits.memory_mib)
    words: list[object] = []
    for name, default in defaults.items():
        if getattr(args, name) != default:
            words += [f"--{name.replace('_', '-')}", getattr(args, name)]
    return words


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead")


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace an existing file")
