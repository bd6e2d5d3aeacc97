"""What the offline reports share: their templates, and how they write a figure."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from models_onnx.manifest import Interval

NOTHING = "\N{EN DASH}"


def pages(*packages: str) -> Environment:
    """`packages` have templates of their own, which build on ours."""
    loader = ChoiceLoader([PackageLoader(name) for name in (*packages, "training")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"interval": _interval, "percent": _percent, "p": p_text}
    return environment


def interval_text(interval: Interval | None, form: str = ".2f") -> str:
    if interval is None:
        return NOTHING
    ends = "" if interval.low is None else f" ({interval.low:{form}} to {interval.high:{form}})"
    return f"{interval.value:{form}}{ends}"


def _interval(interval: Interval | None, form: str = ".2f") -> str:
    return interval_text(interval, form).replace(" to ", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}")


def _percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def p_text(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def figure_text(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
