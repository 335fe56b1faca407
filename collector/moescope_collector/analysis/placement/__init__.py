"""Which expert goes in which slot of which GPU, and what that is worth. docs/placement.md is the manual."""

from moescope_collector.analysis.placement.advice import advise, place
from moescope_collector.analysis.placement.costs import Costs
from moescope_collector.analysis.placement.sizes import sweep

__all__ = ["Costs", "advise", "place", "sweep"]
