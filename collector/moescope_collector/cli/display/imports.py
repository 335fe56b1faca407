"""What an import stored, and what to do next."""

import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from moescope_collector.files.windows import Batch
from moescope_schema.addresses import redacted
from moescope_schema.imports import Claim
from moescope_schema.limits import as_label

MARGIN_S = 30  # around the data, in a link; less than lies between imported and live routing
EXAMPLE_GPUS = 8


def import_report(
    batches: list[Batch], claims: list[Claim], notes: tuple[str, ...], url: str, *, is_running: bool
) -> dict[str, Any]:
    models = []
    for batch, claim in zip(batches, claims, strict=True):
        period = {"since": claim.first_s - MARGIN_S, "until": claim.last_s + MARGIN_S}
        models.append(
            {
                "model": claim.model,
                "was_imported_before": claim.is_stored,
                "picks": batch.picks,
                "layers": batch.layers,
                "experts": batch.experts,
                "first_s": claim.first_s,
                "last_s": claim.last_s,
                "shift_s": claim.shift_s,
                "page": f"{redacted(url)}/?{urlencode({'view': 'hot', 'model': claim.model} | period)}",
            }
        )
    return {"models": models, "notes": list(notes), "collector_is_running": is_running}


def print_report(report: dict[str, Any], file: Path, experts: int | None, stays: bool) -> None:
    for note in report["notes"]:
        print(note, file=sys.stderr)
    for each in report["models"]:
        first, last = (
            f"{datetime.fromtimestamp(each[key], UTC):%Y-%m-%d %H:%M}" for key in ("first_s", "last_s")
        )
        when = f"at {last} UTC" if first == last else f"from {first} to {last} UTC"
        if each["was_imported_before"]:
            print(f"Already imported as {each['model']}, {when}. Nothing was added.")
        else:
            print(
                f"Imported {each['model']}: {each['picks']:,} picks over {each['layers']} layers of "
                f"{each['experts']} experts, {'placed ' if each['shift_s'] else ''}{when}."
            )
    shown = report["models"][0]
    source = [as_label(file)] + ([] if experts is None else ["--experts", str(experts)])
    source += ["--model", shown["model"]] if len(report["models"]) > 1 else []
    slots = (shown["experts"] // EXAMPLE_GPUS + 1) * EXAMPLE_GPUS
    start = "" if report["collector_is_running"] else "run `moescope serve`, and open "
    print(f"\nHeatmap:      {start}{shown['page']}")
    print(f"Hot experts:  moescope hot {shlex.join(source)}")
    print(
        f"A placement:  moescope plan {shlex.join(source)} --gpus {EXAMPLE_GPUS} --slots {slots} "
        "--out plan.json"
    )
    if stays:
        print("\nThe page is there until Ctrl-C, and again with `moescope serve`.")
