"""Observed against expected events by site."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import bdtrik

from training.arrays import Floats, Integers
from training.cohort.cohort import Cohort
from training.evaluation.performance import Figures
from training.reports.figures import BLUE, GREY, ORANGE, plot

_LIMITS = {"99.8%": 0.001, "95%": 0.025}


class SiteEvents(Figures, kw_only=True):
    name: str
    patients: int
    observed: float
    expected: float
    outside: str | None = None
    """The widest limit that it lies beyond."""


class Funnel(Figures, kw_only=True):
    """It is centred on all the sites together, so that a model whose level is off does not put every site outside."""

    pooled: float
    typical_risk: float
    """That of a binomial with the variance of these patients' own risks."""
    sites: list[SiteEvents]

    def limits(self, expected: Floats, tail: float) -> tuple[Floats, Floats]:
        """Counts of events. Exact binomial tails, interpolated between whole numbers."""
        trials = self.pooled * expected / self.typical_risk
        low, high = (bdtrik(share, trials, self.typical_risk) for share in (tail, 1 - tail))
        # Where even no event at all is unremarkable, there is no lower limit.
        return np.where((1 - self.typical_risk) ** trials > tail, -1, low), high + 1


def funnel(cohort: Cohort, rows: Integers, risks: Floats) -> Funnel | None:
    if cohort.sites is None or len(np.unique(cohort.sites[rows])) < 2:
        return None
    sites = []
    for at, name in enumerate(cohort.site_names):
        members = cohort.sites[rows] == at
        if members.any() and (status := cohort.everything.outcome[rows[members]].status).known.any():
            # Patients lost before the horizon add nothing to a site's precision.
            size, expected = int(status.known.sum()), float(risks[members].mean())
            sites.append(
                SiteEvents(name=str(name), patients=size, observed=status.rate * size, expected=expected * size)
            )
    pooled = sum(site.observed for site in sites) / sum(site.expected for site in sites)
    scaled = np.minimum(risks * pooled, 0.99)
    result = Funnel(pooled=pooled, typical_risk=float(scaled @ scaled / scaled.sum()), sites=sites)
    for site in sites:
        for name, tail in _LIMITS.items():
            low, high = result.limits(np.array([site.expected]), tail)
            if not site.outside and (site.observed <= low[0] or site.observed >= high[0]):
                site.outside = f"{'below' if site.observed <= low[0] else 'above'} the {name} limit"
    return result


def draw_funnel(result: Funnel) -> Figure:
    figure, axes = plot("Expected events", "Observed / expected", "")
    figure.set_size_inches(9.4, 4)
    across = np.geomspace(0.5, 1.05 * max(1, *[site.expected for site in result.sites]), 200)
    for (name, tail), style in zip(_LIMITS.items(), ("-", "--"), strict=True):
        for limit, label in zip(result.limits(across, tail), (f"{name} limits", None), strict=True):
            axes.plot(across, np.maximum(limit, 0) / across, style, color=GREY, linewidth=1, label=label)
    axes.axhline(result.pooled, color=BLUE, linewidth=1, label="All sites together")
    ratios = [site.observed / site.expected for site in result.sites]
    for site, ratio in zip(result.sites, ratios, strict=True):
        axes.plot(site.expected, ratio, "o", color=ORANGE if site.outside else BLUE)
        if site.outside:
            axes.annotate(site.name[:30], (site.expected, ratio), (5, 4), textcoords="offset points")
    reach = 1.6 * max(0.1, *[abs(ratio - result.pooled) for ratio in ratios])
    axes.set(xlim=(0, None), ylim=(max(0, result.pooled - reach), result.pooled + reach))
    figure.legend(loc="outside upper center", ncols=3)
    return figure
