from benchmarks import quality
from benchmarks.common.parts import run_parts
from benchmarks.quality import alerts, cache_recall, cache_threshold, placement

run_parts("python -m benchmarks.quality", quality.__doc__, [alerts, placement, cache_recall, cache_threshold])
