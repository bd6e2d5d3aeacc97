"""The geometry of an estimate's two pictures. Templates draw them."""

from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from clinical_questions.phrases import capitalised, horizon_text
from clinical_questions.wording.narrative import BASES
from models_onnx.estimate import Estimate, Risk
from models_onnx.manifest import Manifest

_DASH = "\N{EN DASH}"


class People(NamedTuple):
    """Of 100."""

    least: int
    most: int


class Band(NamedTuple):
    name: str
    span: str
    start: float
    end: float


class Scale(NamedTuple):
    caption: str
    bands: list[Band]
    """Drawn equally wide."""


def people(risk: Risk, estimate: Estimate) -> People:
    # A fitted model is never certain.
    ceiling = 100 if estimate.evidence == "published" else 99
    return People(*(min(ceiling, round(100 * end)) for end in (risk.low, risk.high)))


def scale_of(manifest: Manifest) -> Scale | None:
    if cut := manifest.cut_offs:
        low, high = cut.low or 0.0, 1.0 if cut.high is None else cut.high
        bands = [
            Band("Low", f"up to {_percent(low)}", 0, low),
            Band("In doubt", "no comment", low, high),
            Band("High", f"from {_percent(high)}", high, 1),
        ]
        return Scale(f"Cut-offs for {_about(manifest, cut.output)}.", [each for each in bands if each.start < each.end])
    if not ((groups := manifest.groups) and groups.edges):
        return None
    by_points, last = groups.output is None, groups.edges[-1]
    edges = [0, *groups.edges, max(2 * last, last + 3) if by_points else min(1, 2.5 * last)]
    bands = []
    for name, (start, end) in zip(groups.names, pairwise(edges), strict=True):
        if by_points:
            span = f"{start:g} or more" if start == last else f"{start:g}{f'{_DASH}{end - 1:g}' * (end - start > 1)}"
        elif start == last:
            span = f"from {_percent(start)}"
        else:
            span = f"{_percent(start)[:-1]}{_DASH}{_percent(end)}" if start else f"under {_percent(end)}"
        bands.append(Band(capitalised(name.replace("-", " ").replace("_", " ")), span, start, end))
    about = "points" if groups.output is None else _about(manifest, groups.output)
    if groups.without_items:
        about += f", without those for {' or '.join(groups.without_items).lower()}"
    worse = " More points mean a lower chance." if by_points and any(o.favourable for o in manifest.outputs) else ""
    return Scale(f"Groups by {about} ({BASES[groups.basis]}).{worse}", bands)


def place_on(scale: Scale, estimate: Estimate, manifest: Manifest) -> tuple[float, float] | None:
    """Where the estimate begins and ends, in percent of the scale's width."""
    banding = manifest.cut_offs or manifest.groups
    if banding and banding.output is not None:
        if not estimate.risks:
            return None
        low, high = estimate.risks[banding.output].low, estimate.risks[banding.output].high
    else:
        left_out = [each for each in estimate.items if manifest.groups and each.item in manifest.groups.without_items]
        # A whole number of points is drawn in the middle of its step.
        low = (estimate.points_low or estimate.points or 0) - sum(each.low for each in left_out) + 0.5
        high = (estimate.points_high or estimate.points or 0) - sum(each.high for each in left_out) + 0.5
    return _place(scale.bands, low), _place(scale.bands, high)


def _place(bands: list[Band], value: float) -> float:
    index = max(0, bisect_right([band.start for band in bands], value) - 1)
    within = (value - bands[index].start) / (bands[index].end - bands[index].start)
    # Kept off the edges, so that the band is never in doubt.
    return round(100 * (index + min(0.96, max(0.04, within))) / len(bands), 1)


def _about(manifest: Manifest, position: int) -> str:
    output = manifest.outputs[position]
    return f"{'chance' if output.favourable else 'risk'} of {output.label}{horizon_text(output.horizon_days)}"


def _percent(risk: float) -> str:
    return f"{round(100 * risk, 1):g}%"
