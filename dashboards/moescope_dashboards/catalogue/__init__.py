"""The one catalogue of panels. A module here with a `DASHBOARD` is on the built-in page and in Grafana."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from moescope_dashboards.catalogue.types import Dashboard


@cache
def dashboards() -> dict[str, Dashboard]:
    """By id, in the order to show them."""
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    found = [module.DASHBOARD for module in modules if hasattr(module, "DASHBOARD")]
    return {dashboard.id: dashboard for dashboard in sorted(found, key=lambda each: each.position)}
