"""What people look at: the built-in page."""

from importlib.metadata import distribution
from pathlib import Path

INDEX = "index.html"
# Nothing loads from elsewhere, and no text can run as a script. Plotly needs inline styles and data images.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
)


def page_files() -> dict[str, Path]:
    """The page's files by name. plotly.js comes from Plotly's wheel, so the page needs no internet."""
    files = {file.name: file for file in (Path(__file__).parent / "page").iterdir()}
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return files | {"plotly.min.js": Path(str(plotly))}
