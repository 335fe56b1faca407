"""A sweep as one HTML file, with Plotly inside it."""

from html import escape
from itertools import groupby

import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from moescope_collector.analysis.placement.sizes import Size, Sweep
from moescope_collector.cli.display.plan import USEFUL

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>moescope: which size to buy</title>
<body style="font-family: system-ui, sans-serif; max-width: 72rem; margin: 2rem auto">
<h1 style="font-size: 1.2rem">{answer}</h1>
{plot}
<ul>{notes}</ul>
"""
HOVER = "%{customdata[0]} GPUs, %{customdata[1]} slots (%{customdata[2]} spare): %{y:.3f}<extra></extra>"


def sweep_page(sweep: Sweep) -> str:
    figure = make_subplots(1, 2, subplot_titles=("What spare slots win", "What more GPUs win"))
    by_gpus = {gpus: list(sizes) for gpus, sizes in groupby(sweep.sizes, lambda size: size.gpus)}
    colours = sample_colorscale("Viridis", [0.9 * at / len(by_gpus) for at in range(len(by_gpus))])
    for (gpus, sizes), colour in zip(by_gpus.items(), colours, strict=True):
        figure.add_trace(_line(sizes, "spare", "per_step", f"{gpus} GPUs", colour), 1, 1)

    choices = [size for size in sweep.sizes if size.is_best_spare]
    even = {"mode": "lines", "name": "Perfect balance", "line": {"dash": "dot", "color": "grey"}}
    figure.add_trace(go.Scatter(x=[0, max(by_gpus)], y=[0, max(by_gpus)], hoverinfo="skip", **even), 1, 2)
    figure.add_trace(_line(choices, "gpus", "useful_gpus", "With the best spare slots", "#d55e00"), 1, 2)
    if best := sweep.best:
        figure.add_annotation(x=best.spare, y=best.per_step, text="Buy", row=1, col=1)
        figure.add_annotation(x=best.gpus, y=best.useful_gpus, text="Buy", row=1, col=2)
    figure.update_layout(
        template="plotly_white",
        xaxis_title="Spare slots",
        yaxis_title="Balance in a step",
        xaxis2_title="GPUs bought",
        yaxis2_title="Useful GPUs (estimate)",
    )
    notes = ["An open mark does not fit in memory.", USEFUL, *sweep.notes]
    return PAGE.format(
        answer=escape(sweep.answer),
        plot=figure.to_html(
            full_html=False, div_id="sweep", default_height=560, config={"displaylogo": False}
        ),
        notes="".join(f"<li>{escape(note)}" for note in notes),
    )


def _line(sizes: list[Size], x: str, y: str, name: str, colour: str) -> go.Scatter:
    return go.Scatter(
        x=[getattr(size, x) for size in sizes],
        y=[getattr(size, y) for size in sizes],
        name=name,
        mode="lines+markers",
        line_color=colour,
        marker={"size": 9, "symbol": ["circle" if size.fits else "circle-open" for size in sizes]},
        customdata=[(size.gpus, size.slots, size.spare) for size in sizes],
        hovertemplate=HOVER,
    )
