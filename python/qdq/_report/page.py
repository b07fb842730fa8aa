"""A report as one HTML page, without scripts or other files."""

import math
from collections.abc import Callable
from html import escape
from typing import NamedTuple

from qdq._report.layers import LayerReport, choose_columns, format_share, make_printable

_STYLE = """
:root { color-scheme: light dark; --grid: #8884; --first: #2a78d6; --second: #e0701a }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 0; font-size: 1.2em }
p { margin: .3em 0 .8em }
svg { width: 100%; font-size: 12px; fill: currentColor }
svg line { stroke: var(--grid) }
svg a:hover rect { opacity: .6 }
.first { fill: var(--first); color: var(--first) }
.second { fill: var(--second); color: var(--second) }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .5em; border-bottom: 1px solid var(--grid); text-align: left }
.number { text-align: right; white-space: nowrap }
tr:target { background: #f0b42944 }
"""
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1200, 220, 64, 10, 24
_MOST_RANKED = 10


class _Series(NamedTuple):
    title: str
    get: Callable[[LayerReport], float | None]


def _link(number: int, tooltip: str, shapes: str) -> str:
    title = escape(make_printable(tooltip))
    return f'<a href="#layer{number}"><title>{title}</title>{shapes}</a>'


def _find_top(values: list[float | None]) -> float:
    """A round number above all finite values, of which a quarter is round too."""
    top = max((x for x in values if x and math.isfinite(x)), default=1)
    unit = 10.0 ** math.floor(math.log10(top))
    return unit * next(each for each in (1, 2, 4, 6, 8, 10, 20) if each * unit >= top)


def _plot_along(layers: list[LayerReport], series: list[_Series], unit: str, factor: float) -> str:
    """Bars in the order of the model. Each series is drawn over those before it."""
    top = _find_top([each.get(layer) for each in series for layer in layers])
    base, slot = _HEIGHT - _BOTTOM, (_WIDTH - _LEFT) / len(layers)
    parts = [f'<text x="{_LEFT}" y="{_HEIGHT - 6}">first layer</text>']
    parts.append(f'<text x="{_WIDTH}" y="{_HEIGHT - 6}" text-anchor="end">last layer</text>')
    for quarter in range(5):
        y, label = base - (base - _TOP) * quarter / 4, f"{top * quarter / 4 * factor:.3g}{unit}"
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>')
    for number, layer in enumerate(layers):
        bars, lines = "", [layer.name]
        for depth, (each, style) in enumerate(zip(series, ("first", "second"), strict=False)):
            if (value := each.get(layer)) is None:
                continue
            height = min(value / top, 1) * (base - _TOP)
            width = min(slot * 0.84, 60) / (1 + depth)
            x = _LEFT + slot * (number + 0.5) - width / 2
            bars += f'<rect class="{style}" x="{x:.1f}" y="{base - height:.1f}" '
            bars += f'width="{width:.1f}" height="{height:.1f}"/>'
            lines.append(f"{each.title} {value * factor:.3g}{unit}")
        parts.append(_link(number, ", ".join(lines), bars))
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join(parts)}</svg>'


def _plot_ranks(layers: list[LayerReport], ranked: list[LayerReport]) -> str:
    row, start, longest = 24, 480, 640
    values = [each.effect if each.kl is None else each.kl for each in ranked]
    top, parts = _find_top(values), []
    for rank, (layer, value) in enumerate(zip(ranked, values, strict=True)):
        y, width = rank * row, min((value or 0) / top, 1) * longest
        name = escape(make_printable(layer.name)[-70:])
        shapes = f'<text x="{start - 8}" y="{y + 15}" text-anchor="end">{name}</text>'
        shapes += f'<rect class="first" x="{start}" y="{y + 2}" width="{width:.1f}" height="18"/>'
        shapes += f'<text x="{start + width + 6:.1f}" y="{y + 15}">'
        shapes += format_share(value) if layer.kl is None else f"{value:.2g}"
        shapes += "</text>"
        parts.append(_link(layers.index(layer), layer.name, shapes))
    return f'<svg viewBox="0 0 {_WIDTH} {row * len(ranked)}" role="img">{"".join(parts)}</svg>'


def _build_table(layers: list[LayerReport]) -> str:
    columns = [(c, ' class="number"' if c.is_number else "") for c in choose_columns(layers)]
    rows = ["<tr>" + "".join(f"<th{style}>{c.title}</th>" for c, style in columns) + "</tr>"]
    for number, layer in enumerate(layers):
        cells = "".join(f"<td{style}>{escape(c.show(layer))}</td>" for c, style in columns)
        rows.append(f'<tr id="layer{number}">{cells}</tr>')
    return '<div class="scroll"><table>' + "\n".join(rows) + "</table></div>"


def build_page(summary: str, layers: list[LayerReport], ranked: list[LayerReport]) -> str:
    sections = []
    if ranked := [each for each in ranked if each.effect is not None][:_MOST_RANKED]:
        what = "error of the model's outputs" if ranked[0].kl is None else "KL of the logits"
        text = f"The {what} when only that layer is quantized."
        sections.append(("Which layers matter", text, _plot_ranks(layers, ranked)))
    if any(each.alone is not None for each in layers):
        errors = [
            _Series("accumulated", lambda x: x.accumulated),
            _Series("alone", lambda x: x.alone),
        ]
        text = (
            'The error of each result: <b class="first">accumulated</b> from the start, and '
            '<b class="second">alone</b>, when the layers before it are exact.'
        )
        sections.append(("Error along the model", text, _plot_along(layers, errors, "%", 100)))
        times = _plot_along(layers, [_Series("time", lambda x: x.seconds)], " ms", 1e3)
        sections.append(("Time", "For one batch on the CPU, with each layer run apart.", times))
    if any(each.bytes for each in layers):
        sizes = [_Series("float", lambda x: x.float_bytes), _Series("stored", lambda x: x.bytes)]
        text = 'Each weight <b class="first">in float</b> and <b class="second">as stored</b>.'
        sections.append(("Size", text, _plot_along(layers, sizes, " MB", 1e-6)))
    text = "An error is an RMS, relative to that of the float values."
    sections.append(("Layers", text, _build_table(layers)))
    body = "\n".join(f"<h2>{title}</h2><p>{text}</p>\n{rest}" for title, text, rest in sections)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>QDQ report</title><style>{_STYLE}</style>\n"
        f"<h1>QDQ report</h1><p>{escape(summary)}</p>\n{body}\n</html>\n"
    )
