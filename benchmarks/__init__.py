"""Measurements, each beside a baseline. Run them from the repository's root.

python -m benchmarks             speed/: one table of every feature through every interface
python -m benchmarks.quality     how good the alerts, plans and cache hits are
python -m benchmarks.scale       runs too long for the table: billions of cells, real time, a real model
python -m benchmarks.soak        20 minutes of traffic while the services are killed
python -m benchmarks.gpu_step    the hooks on a GPU
"""
