"""The survey as an SVG picture, drawn by gnuplot: a panel for each kind of operation."""

from __future__ import annotations

import subprocess
from pathlib import Path

from clients import BenchError
from measures import size_name
from survey import SIZES, Curves

SLOWEST, FASTEST = 0.5, 256
STYLES = {"latency": "linecolor '#c8501e' dashtype (5, 2)", "rate": "linecolor '#1e64c8'"}
TICS = ", ".join(f"'{size_name(size)}' {size}" for size in (1, 1 << 10, 1 << 20, SIZES[-1]))
SETUP = f"""
set terminal svg size 925, 520 dynamic noenhanced font 'sans-serif,12' background 'white'
set logscale xy 2
set xrange [1:{SIZES[-1] + 1}]  # a tick on the very edge would be left out
set yrange [{SLOWEST}:{FASTEST}]
set xtics ({TICS}) nomirror
set ytics 2 scale 0
set grid ytics linetype 1 linecolor '#dddddd'
set style data lines
set rmargin 4
set key at screen 0.9, 0.3
"""


def panel(family: str, curves: Curves) -> list[str]:
    """A speed beyond the axis is drawn at its end, so that it stays in sight."""
    lines = ", ".join(f"'-' title '{kind}' linewidth 2 {style}" for kind, style in STYLES.items())
    script = [f"set title '{family}'", f"plot 1 notitle linecolor 'black', {lines}"]
    for kind in STYLES:
        points = curves[f"{family} {kind}"].items()
        script += [*(f"{size} {min(max(speed, SLOWEST), FASTEST)}" for size, speed in points), "e"]
    return script


def draw(title: str, curves: Curves, path: Path) -> None:
    heading = f"{title}: Ferrule's speed as a multiple of UCX's"
    script = [SETUP, f'set multiplot layout 2, 3 title "{heading}"']
    for family in dict.fromkeys(name.split()[0] for name in curves):
        script += [*panel(family, curves), "unset key"]
    text = "\n".join([*script, "unset multiplot\n"])
    try:
        done = subprocess.run(["gnuplot", "-d"], input=text, capture_output=True, text=True)
    except OSError as error:
        raise BenchError(f"the plots need gnuplot: {error}") from error
    if done.returncode != 0:
        raise BenchError(f"gnuplot failed: {done.stderr.strip()}")
    path.write_text(done.stdout)
