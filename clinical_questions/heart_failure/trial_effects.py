"""What the missing classes of drug did in their trials, for the review page."""

from collections.abc import Sequence

from clinical_questions.heart_failure.terms import REDUCED
from clinical_questions.rules.clauses import Patient

# Death from any cause, with 95% intervals, as each trial's abstract gives it.
_SOLVD = "ACE inhibitor: 16% lower (5 to 26%), enalapril against placebo in SOLVD."
_BY_CLASS = {
    "beta_blocker": "Beta-blocker: hazard ratio 0.66 (0.54 to 0.81), bisoprolol against placebo in CIBIS-II.",
    "acei_or_arb": _SOLVD,
    "acei": _SOLVD,
    "mra": "MRA: hazard ratio 0.76 (0.62 to 0.93), eplerenone against placebo in EMPHASIS-HF.",
    "sglt2_inhibitor": "SGLT2 inhibitor: hazard ratio 0.83 (0.71 to 0.97), dapagliflozin against placebo in DAPA-HF.",
}
_ALL_FOUR = (
    "ARNI, beta-blocker, MRA and SGLT2 inhibitor together: hazard ratio 0.39 (0.31 to 0.49) against none, in an "
    "indirect comparison of 75 trials (Tromp et al. 2022)."
)


def trial_effects(patient: Patient, proposed: Sequence[str]) -> list[str]:
    """The trials were in reduced LVEF. None tested a change from one beta-blocker to another against placebo."""
    if not patient.meets(REDUCED):
        return []
    missing = [drug for drug in proposed if drug in _BY_CLASS and not patient[drug].value]
    # The combined figure holds the single ones, so it is never shown beside them.
    return [_ALL_FOUR] if len(missing) == 4 else [_BY_CLASS[drug] for drug in missing]
