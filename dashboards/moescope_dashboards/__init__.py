"""What people look at: one catalogue of panels, drawn by the built-in page and by Grafana."""

from pathlib import Path

INDEX = "index.html"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Nothing loads from elsewhere, and no text can run as a script.
CONTENT_SECURITY_POLICY = "default-src 'self'; frame-ancestors 'none'"


def page_files() -> dict[str, Path]:
    folder = Path(__file__).parent / "page"
    return {file.name: file for file in folder.iterdir() if file.suffix in MEDIA_TYPES}
