"""Writes each service's secrets to its own folder under the one given. It runs before every start.

A secret is made once, and stays in one file. The files that only repeat it are written again each time.
"""

import hashlib
import os
import secrets
import sys
from pathlib import Path


def main(root: Path) -> None:
    kept(root / "collector/token")
    kept(root / "grafana/admin-password")
    kept(root / "grafana/secret-key")
    write(root / "demo/ingest-token", kept(root / "collector/ingest-token"))

    redis = kept(root / "redis/password")
    write(root / "redis/redis.conf", f"requirepass {redis}")
    write(root / "collector/redis-url", f"redis://:{redis}@redis:6379")

    writer, reader = kept(root / "collector/clickhouse-password"), kept(root / "grafana/clickhouse-password")
    write(root / "collector/clickhouse-url", f"http://moescope:{writer}@clickhouse:8123/moescope")
    hashes = hashed("moescope_sha256", writer) + hashed("grafana_sha256", reader)
    write(root / "clickhouse/passwords.xml", f"<clickhouse>{hashes}</clickhouse>")


def kept(file: Path) -> str:
    """Hex digits need no escaping in a URL, in YAML or in Redis's config."""
    if not (secret := file.read_text().strip() if file.exists() else ""):
        write(file, secret := secrets.token_hex(24))
        print(f"Made {file}")
    return secret


def hashed(element: str, password: str) -> str:
    return f"<{element}>{hashlib.sha256(password.encode()).hexdigest()}</{element}>"


def write(file: Path, line: str) -> None:
    """Whole or not at all. Any user may read it: each image has its own, and mounts only its own folder."""
    draft = file.with_suffix(".new")
    with draft.open("w") as output:
        print(line, file=output, flush=True)
        os.fsync(output)
    draft.chmod(0o644)
    draft.replace(file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
