"""A recorded assessment, and what its models and rules make of values that a clinician enters."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from clinical_questions.assessor import Assessor, log_failure, scope_of
from clinical_questions.question import Case, Scope
from clinical_questions.rules.advice import Advice
from clinical_questions.rules.clauses import Patient
from clinical_questions.wording.narrative import declined_text
from fhir_mapping.fact import NOT_FETCHED, Fact, Missing
from fhir_mapping.fact_key import FactKey
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.derived import DERIVED
from fhir_mapping.readers.formulas import FORMULAS
from fhir_mapping.selectors import days_of
from fhir_mapping.timeline import Moment
from heartcard.record.archive import Recorded
from heartcard.record.packages import KeptPackage, ModelUnavailable, recorded_model
from models_onnx.estimate import Estimate
from models_onnx.manifest import Input, Manifest
from models_onnx.runtime import Model

ENTERED = "entered"
"""The source of a fact that was typed on the page."""

# Any other reason is about who the patient is or when we were asked, which no typed value changes.
_OPEN_TO_ENTRY = {"missing-input", "out-of-range", "in-doubt"}
_DEPENDS_ON_AN_ENTRY = Fact(reason=Missing.CONFLICTING, note="depends on an entered value")


class Panel(NamedTuple):
    manifest: Manifest
    on_card: Estimate
    entered: Estimate | None
    """If a value that this model reads was entered."""
    is_replaced: bool
    """The site no longer uses this package, and it is drawn from the record's copy."""

    @property
    def estimate(self) -> Estimate:
        return self.entered or self.on_card


class Review:
    def __init__(self, recorded: Recorded, assessor: Assessor, kept: Mapping[str, KeptPackage]) -> None:
        """`kept` is from `read_kept`. Loading one takes long enough to need a thread."""
        self.recorded = recorded
        self.assessment = recorded.read_assessment()
        self.facts = self.assessment.read_facts(assessor.catalog.zone)
        self.event = self.assessment.read_event(assessor.catalog.zone)
        self._catalog = assessor.catalog
        self._configured = assessor.questions.get(recorded.question)
        self._replaced = set(kept)
        self._pairs: list[tuple[Model, Estimate]] = []
        self.has_lost_a_model = False
        """A model's package cannot be had, so only the card's words are left of it."""
        for estimate in self.assessment.estimates:
            try:
                self._pairs.append((recorded_model(recorded, estimate.model, assessor, kept), estimate))
            except ModelUnavailable as error:
                log_failure(estimate.model, error)
                self.has_lost_a_model = True
        self.enterable = self._enterable()
        self.inputs = _inputs([model for model, _ in self._pairs]) | self.enterable

    def _enterable(self) -> dict[str, list[Input]]:
        inputs = _inputs([model for model, estimate in self._pairs if self._is_open(estimate)])
        if not (self._configured and self._scope_is_sure):
            return inputs
        # Besides inputs: what the rules turn on, and a criterion of a model's population that is not known.
        criteria = [key for _, estimate in self._pairs for key in estimate.missing if key not in inputs]
        return inputs | {key: [Input(fact=key)] for key in (*self._configured.question.enterable, *criteria)}

    @property
    def title(self) -> str:
        return self._configured.question.title if self._configured else self.recorded.question

    def panels(self, entered: Mapping[str, Fact]) -> list[Panel]:
        changed = self.with_consequences(entered)
        return [
            Panel(model.manifest, estimate, self._again(model, estimate, changed), estimate.model in self._replaced)
            for model, estimate in self._pairs
        ]

    def advice(self, changed: Mapping[str, Fact]) -> Advice | None:
        """What the rules said, or say of entered values. None where the card itself holds all the advice."""
        if not (self._configured and self._scope_is_sure):
            return None
        assessment = self.assessment
        if not self._configured.question.heading:
            return Advice(withheld=list(assessment.withheld)) if assessment.withheld and not changed else None
        if changed:
            return self._configured.rules.advise(self._known(changed))
        return Advice(
            findings=list(assessment.findings),
            actions=list(assessment.actions),
            already_ordered=list(assessment.advice),
            withheld=list(assessment.withheld),
        )

    def trial_effects(self, advice: Advice | None, changed: Mapping[str, Fact]) -> list[str]:
        if not (self._configured and advice):
            return []
        proposed = [drug for action in advice.actions for drug in action.drugs]
        return self._configured.question.trial_effects(Patient(self._known(changed)), proposed)

    def lacking(self) -> list[str]:
        """The inputs that the chart could not give: those that a report will have, and then the most telling."""
        telling = [key for _, estimate in self._pairs for key in estimate.missing]
        in_reports = self._configured.question.in_reports if self._configured else ()
        keys = dict.fromkeys(
            key for key in (*in_reports, *telling, *self.inputs) if key in self.inputs and key in self.facts
        )
        too_old = {key for _, estimate in self._pairs for key in estimate.too_old}
        return [key for key in keys if self.facts[key].value is None or key in too_old]

    def out_of_scope(self, entered: Mapping[str, Fact]) -> str:
        """Why these values would have meant no figure, if they would. It follows the words 'this question'."""
        if not (self._configured and entered):
            return ""
        # Questions judge the present age, whichever one a model reads.
        ages = [("age", fact) for key, fact in entered.items() if FactKey.parse(key).name == "age"]
        before = scope_of(self._configured.question, self._known({}))
        after = scope_of(self._configured.question, self._known({**entered, **dict(ages)}))
        # What rests on the chart's lists is judged alike both times, so a difference is the entered values' doing.
        if after.status == "in" or after.why == before.why:
            return ""
        return f"{'does not' if after.status == 'not-applicable' else 'may or may not'} apply: {after.why}"

    def why_declined(self, panel: Panel) -> str:
        return self.assessment.why or declined_text(panel.estimate.reasons, panel.manifest, self._catalog)

    def with_consequences(self, entered: Mapping[str, Fact]) -> dict[str, Fact]:
        """What was worked out from a replaced value, or counted from its date, no longer holds."""
        changed = dict(entered)
        names = {FactKey.parse(key).name for key in entered}
        for key in self.facts.keys() - entered.keys():
            name, selector = FactKey.parse(key)
            days = days_of(selector)
            if name in DERIVED and names.intersection(DERIVED[name].inputs):
                changed[key] = self._worked_out_again(key, entered)
            elif days and days.anchor in names:
                changed[key] = _DEPENDS_ON_AN_ENTRY
            elif selector == "lowest" and name in entered and self.facts[name].span:
                # The result that was corrected may have been the lowest.
                changed[key] = entered[name] if self.facts[key].source == self.facts[name].source else self.facts[key]
        return changed

    def _worked_out_again(self, key: str, entered: Mapping[str, Fact]) -> Fact:
        known = {**self.facts, **entered}
        if formula := FORMULAS.get(key):
            inputs = [known.get(name, NOT_FETCHED) for name in formula.inputs]
            if all(fact.value is not None for fact in inputs):
                return replace(inputs[0], value=formula.compute(*[fact.value for fact in inputs]), unit=None)
        return _DEPENDS_ON_AN_ENTRY

    @property
    def _scope_is_sure(self) -> bool:
        return not (self.assessment.why or self.assessment.reasons)

    def _is_open(self, estimate: Estimate) -> bool:
        return self._scope_is_sure and all(reason.code in _OPEN_TO_ENTRY for reason in estimate.reasons)

    def _again(self, model: Model, on_card: Estimate, changed: Mapping[str, Fact]) -> Estimate | None:
        if not (self._configured and self._is_open(on_card)) or changed.keys().isdisjoint(model.facts_used):
            return None
        facts = self._known(changed)
        estimate = model.estimate(facts, self.recorded.as_of)
        # An entered value can make it the wrong moment, as a longer resuscitation does.
        reviewed = self._configured.question.review(
            Case(facts, Scope("in", event=self.event), at_bedside=True), estimate
        )
        if reviewed.status != "answered":
            return reviewed
        # Whether rates suit the moment rests on the chart's stays, so the card's verdict stands.
        if on_card.rates_withheld or (on_card.status == "answered" and not on_card.risks and model.manifest.outputs):
            return replace(estimate, risks=(), if_typical=(), rates_withheld=True)
        return estimate

    def _known(self, changed: Mapping[str, Fact]) -> Facts:
        """The recorded facts over an empty chart, as the record keeps no resources."""
        moment = Moment(self.recorded.as_of, self.recorded.discharge, current=True)
        facts = Facts.without_a_chart(self._catalog, moment, {**self.facts, **changed})
        if self.event and self.event.time:
            facts.set_index_event(self.event.time)
        return facts


def _inputs(models: list[Model]) -> dict[str, list[Input]]:
    """By fact, as each model takes it."""
    inputs: dict[str, list[Input]] = {}
    for model in models:
        for given in model.manifest.inputs:
            inputs.setdefault(given.fact, []).append(given)
    return inputs
