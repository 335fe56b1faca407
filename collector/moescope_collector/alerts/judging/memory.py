"""What the rules remember of one model, and its stored form."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from moescope_collector.analysis.rules import watch
from moescope_collector.analysis.rules.finding import Finding, finding_from
from moescope_collector.analysis.rules.fleet.imbalance import BalanceWatch, Reading
from moescope_collector.analysis.rules.fleet.senders import Report, Roster, Sender
from moescope_collector.analysis.rules.fleet.slow_rank import Suspect, Suspects
from moescope_collector.analysis.rules.watch import Watch

INDEX = "memory.json"


class Routed(NamedTuple):
    watch: Watch
    findings: list[Finding]
    judged_s: float  # the start of its last span
    heard_s: float  # and when that arrived


@dataclass
class Memory:
    cursor_s: int  # every step before this has been judged
    pin: str = ""  # the pinned baseline that the watches were given
    looked_s: float = 0
    traffic_s: float = 0  # when usable traffic last arrived
    steps_for_gpus: list[tuple[int, int]] = field(default_factory=list)  # which their rollups still lack
    roster: Roster = field(default_factory=dict)
    routed: dict[tuple[str, int], Routed] = field(default_factory=dict)  # by phase and number of experts
    balances: dict[str, tuple[BalanceWatch, int]] = field(default_factory=dict)  # with their last step's end
    suspects: Suspects = field(default_factory=dict)


def to_bytes(memory: Memory) -> bytes:
    """A zip file of JSON and arrays. Loading it runs no code, as a pickle from a shared database could."""
    index: dict[str, Any] = vars(memory) | {
        "roster": list(memory.roster.values()),
        "routed": [(key, list(map(asdict, each.findings)), *each[2:]) for key, each in memory.routed.items()],
        "suspects": list(memory.suspects.items()),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(INDEX, json.dumps(index))
        for number, each in enumerate(memory.routed.values()):
            archive.writestr(str(number), watch.to_bytes(each.watch))
    return file.getvalue()


def from_bytes(data: bytes) -> Memory:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        index = json.loads(archive.read(INDEX))
        index["routed"] = {
            tuple(key): Routed(
                watch.from_bytes(archive.read(str(number))), list(map(finding_from, found)), *times
            )
            for number, (key, found, *times) in enumerate(index["routed"])
        }
    senders = (Sender(Report(*last), *rest) for last, *rest in index["roster"])
    index["roster"] = {(each.last.replica, each.last.rank): each for each in senders}
    index["balances"] = {
        name: (BalanceWatch(tuple(Reading(*each) for each in baseline), *rest), end_s)
        for name, ((baseline, *rest), end_s) in index["balances"].items()
    }
    index["suspects"] = {tuple(key): Suspect(*each) for key, each in index["suspects"]}
    index["steps_for_gpus"] = [tuple(step) for step in index["steps_for_gpus"]]
    return Memory(**index)
