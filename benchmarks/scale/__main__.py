from benchmarks import scale
from benchmarks.common.parts import run_parts
from benchmarks.scale import sizing, store, whole_model

run_parts("python -m benchmarks.scale", scale.__doc__, [store, sizing, whole_model])
