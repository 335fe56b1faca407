"""Writes each dashboard to a JSON file in a folder."""

import argparse
import json
from pathlib import Path

from moescope_dashboards.grafana.dashboards import dashboards

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
for name, dashboard in dashboards().items():
    (folder / f"{name}.json").write_text(json.dumps(dashboard, indent=2, ensure_ascii=False) + "\n", "utf-8")
