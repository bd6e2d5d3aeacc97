"""Published formulas, on plain numbers in each fact's own unit."""

from collections.abc import Callable
from itertools import combinations
from math import sqrt
from typing import Any, NamedTuple

from fhir_mapping.catalog.units import tidy
from fhir_mapping.times import HOUR


class Formula(NamedTuple):
    inputs: tuple[str, ...]
    """The first gives the result its time and source."""
    compute: Callable[..., Any]
    simultaneous: bool = False
    """The inputs must come from one recording."""


def body_mass_index(weight: float, height: float) -> float:
    return weight / (height / 100) ** 2


def body_surface_area(weight: float, height: float) -> float:
    """Mosteller, N Engl J Med 1987;317:1098."""
    return sqrt(weight * height / 3600)


def creatinine_clearance(creatinine: float, age: float, weight: float, sex: str) -> float:
    """Cockcroft and Gault, Nephron 1976;16:31-41, on actual weight."""
    return (140 - age) * weight / (72 * creatinine) * (0.85 if sex == "female" else 1)


def egfr(creatinine: float, age: float, sex: str) -> float:
    """CKD-EPI 2021: Inker et al., N Engl J Med 2021;385:1737-1749."""
    kappa, alpha, factor = (0.7, -0.241, 1.012) if sex == "female" else (0.9, -0.302, 1.0)
    ratio = creatinine / kappa
    return float(142 * min(ratio, 1) ** alpha * max(ratio, 1) ** -1.2 * 0.9938**age * factor)


def rose_within_48_hours(course: list[tuple[float, float]]) -> bool:
    """Whether creatinine rose by 0.3 mg/dL. `course` holds times and values, oldest first."""
    for (earlier, before), (later, after) in combinations(course, 2):
        if later - earlier <= 48 * HOUR and round(after - before, 3) >= 0.3:
            return True
    return False


def kdigo_stage(baseline: float, peak: float, rose_quickly: bool) -> int:
    """KDIGO 2012, by creatinine alone. Stage 0 is no injury."""
    ratio = tidy(peak / baseline, 9)
    if ratio < 1.5 and not rose_quickly:
        return 0
    if ratio >= 3 or peak >= 4:
        return 3
    return 2 if ratio >= 2 else 1


def _indexed(measurement: float, surface: float) -> float:
    return measurement / surface


FORMULAS = {
    "bmi": Formula(("weight", "height"), body_mass_index),
    "body_surface_area": Formula(("weight", "height"), body_surface_area),
    "creatinine_clearance": Formula(("creatinine", "age", "weight", "sex"), creatinine_clearance),
    "egfr": Formula(("creatinine", "age", "sex"), egfr),
    "rr_interval": Formula(("heart_rate",), lambda rate: 60_000 / rate),
    "qtc": Formula(("qt_interval", "rr_interval"), lambda qt, rr: qt / (rr / 1000) ** (1 / 2), simultaneous=True),
    "qtc_fridericia": Formula(
        ("qt_interval", "rr_interval"), lambda qt, rr: qt / (rr / 1000) ** (1 / 3), simultaneous=True
    ),
    "la_volume_index": Formula(("la_volume", "body_surface_area"), _indexed),
    "av_area_index": Formula(("av_area", "body_surface_area"), _indexed),
    # Molar masses: urea, and its two nitrogen atoms.
    "urea_nitrogen": Formula(("urea",), lambda urea: urea * 28.014 / 60.06),
}
