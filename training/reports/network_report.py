"""The report's section on a Bayesian network."""

import textwrap
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from training.evaluation.study import Study
from training.fitting.learners.network import Network
from training.reports.figures import BLUE, GREY, ORANGE, STYLE, data_address

_WIDTH, _ACROSS, _DOWN = 1.0, 1.1, 1.5
_LINE = 0.17


class NetworkSection(NamedTuple):
    graph: str
    learned: list[str]
    examples: list[list[str]]
    rows: int
    """Of the outcome's table."""


def network_section(study: Study) -> NetworkSection | None:
    network = study.fitted.predictor.learner
    if not isinstance(network, Network):
        return None
    labels = [
        *[variable.label_with_unit for variable in network.variables],
        (study.cohort.endpoint.label or "").capitalize(),
    ]
    edges = [(parent, child) for child, parents in enumerate(network.parents) for parent in parents]
    learned = [f"{labels[a]} \N{RIGHTWARDS ARROW} {labels[b]}" for a, b in edges if (a, b) not in network.required]
    with rc_context(STYLE):
        graph = data_address(_graph(network, labels))
    return NetworkSection(graph, learned, _examples(network, labels), network.tables[-1].size // 2)


def _places(network: Network) -> dict[int, tuple[float, float]]:
    """The outcome at the bottom, its parents in a row above it, and the other nodes in rows above those."""
    *inputs, outcome = range(len(network.parents))
    linked = {node: {*network.parents[node], *[n for n in inputs if node in network.parents[n]]} for node in inputs}
    parents = network.parents[outcome]
    places = {outcome: (0.0, 0.0)} | {
        n: ((at - (len(parents) - 1) / 2) * _ACROSS, _DOWN) for at, n in enumerate(parents)
    }
    columns = max(len(parents), 5)
    free = [((at % columns - (columns - 1) / 2) * _ACROSS, (2.3 + at // columns) * _DOWN) for at in range(99)]
    for node in sorted(set(inputs) - set(parents), key=lambda node: not linked[node] & set(parents)):
        near = np.mean([places[other][0] for other in linked[node] if other in places] or [-99])
        places[node] = min(free, key=lambda place: (place[1], abs(place[0] - near)))
        free.remove(places[node])
    return places


def _graph(network: Network, labels: list[str]) -> Figure:
    places = _places(network)
    (left, _), (right, top) = np.min(list(places.values()), axis=0), np.max(list(places.values()), axis=0)
    figure = Figure((max(9.4, 1.45 * (right - left + 1.2)), 1.15 * (top + 1.3)), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(left - 0.6, right + 0.6), ylim=(-0.75, top + 0.55))
    axes.axis("off")
    names = [*[classes.names for classes in network.classes], ["no", "yes"]]
    boxes = {
        node: _node(axes, place, labels[node], names[node], network.counts[node]) for node, place in places.items()
    }
    for child, parents in enumerate(network.parents):
        for parent in parents:
            start, end = places[parent], places[child]
            required = (parent, child) in network.required
            if start[1] == end[1]:
                # Neighbours in a row are joined by an arc over it.
                start, end = (start[0], start[1] + 0.45), (end[0], end[1] + 0.45)
                bend = float(np.clip(0.9 / (start[0] - end[0]), -0.6, 0.6))
            else:
                upper, lower = (parent, child) if start[1] > end[1] else (child, parent)
                lean = float(np.clip((places[upper][0] - places[lower][0]) / 8, -0.45, 0.45))
                ends = {
                    upper: (places[upper][0], boxes[upper].get_y()),
                    lower: (places[lower][0] + lean, places[lower][1] + 0.45),
                }
                start, end, bend = ends[parent], ends[child], 0
            style: dict[str, Any] = {"color": BLUE if required else ORANGE, "linestyle": "-" if required else "--"}
            style |= {"arrowstyle": "-|>", "mutation_scale": 13, "connectionstyle": f"arc3,rad={bend:.2f}"}
            axes.add_patch(FancyArrowPatch(start, end, zorder=1, **style))
    return figure


def _node(axes: Any, place: tuple[float, float], label: str, names: list[str], counts: Any) -> Rectangle:
    left, top = place[0] - _WIDTH / 2, place[1] + 0.45
    line = min(_LINE, 0.7 / len(names))
    height = 0.42 + line * len(names)
    box = Rectangle((left, top - height), _WIDTH, height, facecolor="white", edgecolor=GREY, zorder=2)
    axes.add_patch(box)
    title = textwrap.fill(label, 20, max_lines=2, placeholder="...")
    axes.text(place[0], top - 0.19, title, ha="center", va="center", weight="bold", size=8, zorder=4)
    for at, (name, share) in enumerate(zip(names, counts / max(counts.sum(), 1), strict=True)):
        y = top - 0.38 - line * (at + 0.5)
        axes.add_patch(Rectangle((left, y - line * 0.42), _WIDTH * share, line * 0.84, color="#d3e1f2", zorder=3))
        axes.text(left + 0.03, y, textwrap.shorten(name, 19, placeholder="..."), va="center", size=8, zorder=4)
        axes.text(left + _WIDTH - 0.03, y, f"{share:.0%}", ha="right", va="center", size=8, zorder=4)
    return box


def _examples(network: Network, labels: list[str]) -> list[list[str]]:
    """Invented patients, from the lowest row of the outcome's table to the highest, and one known only in part."""
    parents, risks = network.parents[-1], network.tables[-1][..., 1]
    if not parents:
        return []
    order = np.argsort(risks, axis=None, kind="stable")
    rows = np.full((6, len(network.classes)), np.nan)
    for row, cell in zip(rows, order[np.linspace(0, len(order) - 1, 5).astype(int)], strict=False):
        for node, state in zip(parents, np.unravel_index(cell, risks.shape), strict=True):
            values = np.array(network.probes(node) or range(len(network.variables[node].choices)), np.float64)
            row[node] = values[network.classes[node].states(values) == state][0]
    first_half = parents[: ceil(len(parents) / 2)]
    rows[5, first_half] = rows[3, first_half]
    table = [["", "Lowest", "Lower", "Middle", "Higher", "Highest", "Partly known"]]
    for node in parents:
        names = [*network.classes[node].names, "not known"]
        table.append([labels[node], *[names[state] for state in network.classes[node].states(rows[:, node])]])
    return [*table, [labels[-1], *[f"{risk:.0%}" for risk in network.risks(rows)[:, 0]]]]
