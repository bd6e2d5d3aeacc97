"""From what a graph gave for a patient's rows to the estimate: its points, groups and risks, or a no comment."""

from bisect import bisect_right
from typing import Literal

from models_onnx.estimate import Estimate, IfTypical, ItemPoints, Reason, Risk, no_comment
from models_onnx.manifest import Manifest
from models_onnx.ranges import Reach, Scored

ROUNDING = 1e-12
"""Outputs closer than this are the same."""

Spans = list[tuple[float, float]]


def conclude(manifest: Manifest, reach: Reach, explain: bool, if_typical: tuple[IfTypical, ...] = ()) -> Estimate:
    scored, swings = reach.scored, reach.swings
    missing: tuple[str, ...] = ()
    if swings:
        telling = sorted(sorted(swings), key=swings.__getitem__, reverse=True)
        missing = tuple([manifest.inputs[at].fact for at in telling if swings[at] > ROUNDING])
    spans = [(min(column), max(column)) for column in zip(*scored.risks, strict=True)]
    groups = _groups(manifest, spans, scored)
    if isinstance(groups, str):
        facts = missing if groups == "missing-input" else (None,)
        return no_comment(manifest, *[Reason(code=groups, fact=fact) for fact in facts])
    least, most = (round(min(scored.totals)), round(max(scored.totals))) if scored.totals else (None, None)
    past_table = most is not None and manifest.table_ends_at is not None and most > manifest.table_ends_at
    risks = [
        Risk(
            outcome=output.outcome,
            horizon_days=output.horizon_days,
            risk=low if low == high and not past_table else None,
            low=low,
            high=high or output.zero_is_up_to or 0.0,
            at_least=past_table,
        )
        for output, (low, high) in zip(manifest.outputs, spans, strict=True)
    ]
    return Estimate(
        model=manifest.id,
        version=manifest.version,
        evidence=manifest.evidence,
        status="answered",
        points=least if least == most else None,
        points_low=least if least != most else None,
        points_high=most if least != most else None,
        group=groups[0] if len(groups) == 1 else None,
        groups=groups if len(groups) > 1 else (),
        risks=tuple(risks),
        missing=missing,
        items=_items(manifest, reach) if explain and manifest.items else (),
        if_typical=if_typical,
    )


def _items(manifest: Manifest, reach: Reach) -> tuple[ItemPoints, ...]:
    items = zip(manifest.items, reach.item_points.T.tolist(), strict=True)
    return tuple([ItemPoints(item=item.label, low=round(min(seen)), high=round(max(seen))) for item, seen in items])


def _groups(manifest: Manifest, spans: Spans, scored: Scored) -> tuple[str, ...] | Literal["missing-input", "in-doubt"]:
    """The groups that the answer covers, or why there is no answer."""
    if cut := manifest.cut_offs:
        sides = {
            "low"
            if cut.low is not None and risk <= cut.low
            else "high"
            if cut.high is not None and risk >= cut.high
            else ""
            for risk in spans[cut.output]
        }
        return "missing-input" if len(sides) > 1 else "in-doubt" if "" in sides else tuple(sides)
    if not (groups := manifest.groups):
        return ()
    reached = scored.totals if groups.output is None else spans[groups.output]
    if groups.output is None and groups.without_items:
        reached = (scored.points @ [item.label not in groups.without_items for item in manifest.items]).tolist()
    covered = groups.names[bisect_right(groups.edges, min(reached)) : bisect_right(groups.edges, max(reached)) + 1]
    return "missing-input" if len(covered) == len(groups.names) > 1 else covered
