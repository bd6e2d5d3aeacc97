"""From a chart and a moment to every question's assessment."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from traceback import extract_tb

from clinical_questions.assessment import Action, Assessment
from clinical_questions.leading import age_of_results, leading
from clinical_questions.phrases import label_of, lowered
from clinical_questions.question import Case, Mode, Question, Scope
from clinical_questions.rules.advice import RuleSet
from fhir_mapping.catalog.catalog import Catalog
from fhir_mapping.catalog.schema import Observed
from fhir_mapping.chart.chart import Chart
from fhir_mapping.fact import Missing
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts, with_inputs
from fhir_mapping.readers.conditions import is_ordered
from fhir_mapping.readers.derived import DERIVED
from fhir_mapping.readers.formulas import FORMULAS
from fhir_mapping.selectors import AFTER_THE_EVENT
from fhir_mapping.timeline import Moment
from models_onnx.estimate import Estimate, Reason, no_comment
from models_onnx.runtime import Model

log = logging.getLogger("heartcard")

MISSING_INPUT = "missing-input"
"""The id of the rule, common to all questions, that suggests a model's most telling missing test."""

_HOSPICE = "hospice_or_comfort_care"
_AS_A_TEST = {"current_smoker": "smoking status"}
_UNAVAILABLE = Reason(code="unavailable")


@dataclass(frozen=True)
class ConfiguredQuestion:
    """A question with the models that a site has given it."""

    question: Question
    models: Sequence[Model]
    rules_off: Collection[str] = ()

    @cached_property
    def rules(self) -> RuleSet:
        return RuleSet(self.question.rules, self.rules_off)

    @property
    def keys(self) -> list[str]:
        return [*self.question.facts, *(key for model in self.models for key in model.facts_used)]

    @cached_property
    def input_units(self) -> dict[str, str | None]:
        """The models' inputs in order, each with the unit in which the first model to use it takes it."""
        units: dict[str, str | None] = {}
        for model in self.models:
            for given in model.manifest.inputs:
                units.setdefault(given.fact, given.unit)
        return units


class Assessor:
    def __init__(self, catalog: Catalog, asked: Sequence[ConfiguredQuestion]) -> None:
        self.catalog = catalog
        self.questions = {each.question.id: each for each in asked}

    def facts_needed(self, modes: Mapping[str, Mode]) -> set[str]:
        active = [asked for name, asked in self.questions.items() if modes[name] != "off"]
        keys = [key for asked in active for key in (*asked.keys, *asked.rules.keys)]
        return with_inputs(self.catalog, ["age", _HOSPICE, *keys])

    def assess(self, chart: Chart, moment: Moment, modes: Mapping[str, Mode] | None = None) -> list[Assessment]:
        """`modes` are those of the hook that asks, by question. Offline use has none, and gets every question."""
        facts = Facts(chart, moment)
        return [
            assess_question(asked, facts.fork(), at_bedside=modes is not None and modes[name] == "on")
            for name, asked in self.questions.items()
            if modes is None or modes[name] != "off"
        ]


def assess_question(asked: ConfiguredQuestion, facts: Facts, at_bedside: bool) -> Assessment:
    """One question's failure costs no other its card, and is never taken for "nothing to say"."""
    question = asked.question
    try:
        scope = scope_of(question, facts)
    except Exception as error:
        log_failure(question.id, error)
        return Assessment(question=question.id, status="undetermined", facts=facts.used, reasons=(_UNAVAILABLE,))
    reasons = (Reason(code="missing-input", fact=scope.fact),) if scope.fact else ()
    if scope.status == "undetermined" or scope.status == "not-applicable":
        return Assessment(question=question.id, status=scope.status, why=scope.why, facts=facts.used, reasons=reasons)
    case = Case(facts, scope, at_bedside)
    if case.may_be(_HOSPICE):
        case.caveats.append(
            "An entry suggests hospice or palliative care. If care is for comfort only, disregard this."
        )
    estimates = tuple(_estimate(question, model, case, reasons) for model in asked.models)
    try:
        question.advise(case, estimates)
        if scope.status == "in":
            _apply_rules(asked, case)
            _offer_missing_test(asked, case, estimates)
            _say_age_of_results(asked, case, estimates)
    except Exception as error:
        log_failure(question.id, error)
        case.qualifier = "checks failed"
        case.caveats.append("A fault of ours stopped the checks and options, so some may be missing.")
    criteria = [
        each.fact
        for estimate, model in zip(estimates, asked.models, strict=True)
        if estimate.status == "answered"
        for each in model.manifest.population
    ]
    if any(map(case.unchecked, [_HOSPICE, *question.exclusions, *(key for key in criteria if key != "care_setting")])):
        case.caveats.append("Some records could not be read, so not every reason why this may not apply was checked.")
    if facts.chart.withheld:
        lists = ", ".join(search.replace("_", " ") for search in facts.chart.withheld)
        case.caveats.append(f"The EHR withheld some records from these searches, as this site accepts: {lists}.")
    return Assessment(
        question=question.id,
        status="answered" if any(estimate.status == "answered" for estimate in estimates) else "no-comment",
        why=scope.why,
        reasons=reasons,
        facts=facts.used,
        event=scope.event,
        estimates=estimates,
        findings=tuple(case.findings),
        actions=tuple(case.actions),
        withheld=tuple(case.withheld),
        advice=tuple(case.advice),
        caveats=tuple(case.caveats),
        qualifier=case.qualifier,
    )


def scope_of(question: Question, facts: Facts) -> Scope:
    if facts.deceased:
        return Scope("not-applicable", "the patient has died")
    age = facts["age"]
    oldest = age.bounds[1] if age.bounds else age.value
    if isinstance(oldest, (int, float)) and oldest < 18:
        return Scope("not-applicable", "the patient is a child")
    scope = question.scope(facts)
    if scope.status == "not-applicable":
        return scope
    leaving = facts.stays.current() if facts.moment.discharge else facts.stays.last_ended()
    disposition = leaving.disposition if leaving else ()
    if "exp" in disposition:
        return Scope("not-applicable", "the patient has died")
    in_hospice = facts[_HOSPICE].value or "hosp" in disposition or facts.stays.is_for(_HOSPICE)
    if in_hospice or is_ordered(facts.records, _HOSPICE):
        return Scope("not-applicable", "the patient is in hospice or comfort-only care")
    if scope.status == "in" and age.reason is Missing.NOT_FETCHED:
        return Scope("hidden", "the patient's own record could not be read", "age", scope.event)
    return scope


def _estimate(question: Question, model: Model, case: Case, hidden: tuple[Reason, ...]) -> Estimate:
    if case.scope.status == "hidden":
        return no_comment(model.manifest, *hidden)
    if case.planned and not AFTER_THE_EVENT.isdisjoint(model.selectors):
        return no_comment(model.manifest, Reason(code="too-early"))
    try:
        return question.review(case, model.estimate(case.facts, case.facts.moment.time))
    except Exception as error:
        log_failure(model.manifest.id, error)
        return no_comment(model.manifest, _UNAVAILABLE)


def _apply_rules(asked: ConfiguredQuestion, case: Case) -> None:
    advice = asked.rules.advise(case.facts)
    offered = {action.order for action in case.actions}
    case.findings += advice.findings
    case.actions += [action for action in advice.actions if action.order not in offered]
    case.advice += [line for line in advice.already_ordered if line not in case.advice]
    case.withheld += advice.withheld


def _offer_missing_test(asked: ConfiguredQuestion, case: Case, estimates: Sequence[Estimate]) -> None:
    """The most telling input that nobody has measured, and that can still be measured."""
    question = asked.question
    if MISSING_INPUT in asked.rules_off or case.may_be(_HOSPICE):
        return
    # A short card has room only for a test that would narrow the figure on it.
    leader = leading(question, estimates) if question.heading else None
    for estimate, model in zip(estimates, asked.models, strict=True):
        # A model that answers without an input does not need it.
        wanting = estimate.status != "answered" or model.manifest.missing == "range"
        is_shown = estimate.model not in question.detail_only and leader in (None, estimate)
        if wanting and is_shown and (name := _missing_test(question, case.facts, estimate, model)):
            label = _AS_A_TEST.get(name) or lowered(label_of(case.facts.catalog, name))
            title = model.manifest.title
            why = f"Of its missing inputs, this would narrow {title} most."
            action = Action(
                rule=MISSING_INPUT,
                order=name,
                label=f"Obtain {label}",
                routine=True,
                why=why,
                source=f"Input of {title}",
            )
            case.offer(action)
            return


def _missing_test(question: Question, facts: Facts, estimate: Estimate, model: Model) -> str | None:
    settled_by = {given.fact: given.no_if_known for given in model.manifest.inputs}
    for missing in estimate.missing:
        key = settled_by.get(missing) or missing
        name, selector = FactKey.parse(key)
        is_test = isinstance(facts.catalog.definitions[name], Observed) and (name in FORMULAS or name not in DERIVED)
        too_late = facts.index and selector in ("baseline", "before", "event")
        is_wanted = facts[key].unmeasured or key in estimate.too_old
        if is_test and is_wanted and not too_late and name not in question.in_reports:
            return name
    return None


def _say_age_of_results(asked: ConfiguredQuestion, case: Case, estimates: Sequence[Estimate]) -> None:
    if asked.question.heading and (leader := leading(asked.question, estimates)):
        manifest = asked.models[estimates.index(leader)].manifest
        if sentence := age_of_results(leader, manifest, case.facts):
            case.caveats.insert(0, sentence)


def log_failure(part: str, error: Exception) -> None:
    """An exception's text may quote the chart, so only its type and place are logged."""
    frame = extract_tb(error.__traceback__)[-1]
    log.error("%s failed: %s at %s:%s", part, type(error).__name__, Path(frame.filename).name, frame.lineno)
