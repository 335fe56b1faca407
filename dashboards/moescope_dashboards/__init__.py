"""What people look at: one catalogue of panels, drawn by the built-in page and by Grafana."""

from pathlib import Path

INDEX = "index.html"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Nothing loads from elsewhere, and no text can run as a script. Plotly needs inline styles and data images.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
)


def page_files() -> dict[str, Path]:
    """The page's files by name. plotly.js comes from Plotly's wheel, so the page needs no internet."""
    from importlib.metadata import distribution  # slow, and readers of the catalogue do not need it

    folder = Path(__file__).parent / "page"
    files = {file.name: file for file in folder.iterdir() if file.suffix in MEDIA_TYPES}
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return files | {"plotly.min.js": Path(str(plotly))}
