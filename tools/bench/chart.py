"""The README's chart. It has no background, and colors that show on light and on dark."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import harness

_INK = "#768390"
_COLORS = {"QDQ": "#2f81f7", "ORT": "#c69026", "OpenVINO": "#57ab8a", "torchao": "#b083c9"}
_STYLE = {
    **dict.fromkeys(["text.color", "axes.edgecolor", "xtick.color", "ytick.color"], _INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "font.size": 10,
    "font.family": "sans-serif",
    # Text stays text, and the same figures give the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "qdq",
}
_BAR_WIDTH = 0.2


class Group(NamedTuple):
    model: str
    batch_size: int
    # By library, relative to the fastest peer.
    speeds: dict[str, float]
    is_less_accurate: bool


def draw(groups: Sequence[Group], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        axes = figure.subplots()
        for index, (name, color) in enumerate(_COLORS.items()):
            offset = (index - (len(_COLORS) - 1) / 2) * _BAR_WIDTH
            bars = {n + offset: g.speeds[name] for n, g in enumerate(groups) if name in g.speeds}
            drawn = axes.bar(list(bars), list(bars.values()), _BAR_WIDTH, color=color, label=name)
            if name == "QDQ":
                labels = [f"{g.speeds[name]:.2f}{'*' * g.is_less_accurate}" for g in groups]
                axes.bar_label(drawn, labels, color=color, fontweight="bold")
        axes.axhline(1, color=_INK, linewidth=0.6, linestyle=":")
        axes.set_xticks(range(len(groups)), [f"batch {each.batch_size}" for each in groups])
        axes.tick_params("x", length=0)
        axes.margins(x=0.02, y=0.12)
        for model, places in itertools.groupby(range(len(groups)), lambda n: groups[n].model):
            numbers = list(places)
            middle = sum(numbers) / len(numbers)
            axes.text(middle, -0.16, model, ha="center", transform=axes.get_xaxis_transform())
        title = f"int8 speed, relative to the fastest peer ({harness.THREADS} threads)"
        axes.set_title(title, loc="left", fontsize=11)
        figure.legend(ncols=len(_COLORS), loc="upper right", handlelength=1, columnspacing=1)
        if any(each.is_less_accurate for each in groups):
            figure.supxlabel("* with more error than that peer", x=0.99, ha="right", fontsize=9)
        figure.savefig(path, transparent=True, metadata={"Date": None})
