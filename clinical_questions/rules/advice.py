"""From a set of rules and a patient's facts to findings, actions and what was withheld."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from clinical_questions.assessment import Action, Finding, Withheld
from clinical_questions.phrases import capitalised, fact_text, label_of, listed, lowered, stated
from clinical_questions.rules.clauses import Patient
from clinical_questions.rules.readings import Taking
from clinical_questions.rules.rule import Danger, Remark, Rule, Suggestion, Verdict, judge
from fhir_mapping.mapper import Facts


@dataclass
class Advice:
    findings: list[Finding] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    already_ordered: list[str] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)


@dataclass(frozen=True)
class RuleSet:
    rules: Sequence[Rule] = ()
    """The most pressing first."""
    off: Collection[str] = ()
    """Ids that the site has turned off. Others still yield to them, so that no worse advice takes their place."""

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for rule in self.rules for key in rule.keys))

    def advise(self, facts: Facts) -> Advice:
        patient, advice = Patient(facts), Advice()
        # All are read, needed or not, and so go on record: the review page runs the rules again with entered values.
        for key in self.keys:
            patient[key]
        offered: list[Verdict] = []
        for verdict in self._verdicts(patient):
            rule, says = verdict.rule, verdict.rule.says
            if isinstance(says, Remark):
                advice.findings += [] if verdict.barred_by else [_finding(verdict, says, patient)]
            elif verdict.barred_by:
                advice.withheld.append(Withheld(rule=rule.id, title=rule.title, why="; ".join(verdict.barred_by)))
            elif rule.is_ordered and patient.meets(rule.is_ordered):
                advice.already_ordered.append(f"Already ordered: {lowered(label_of(facts.catalog, says.order))}.")
            else:
                offered.append(verdict)
        advice.actions = _one_for_each_order(offered, patient)
        advice.already_ordered = list(dict.fromkeys(advice.already_ordered))
        return advice

    def _verdicts(self, patient: Patient) -> Iterator[Verdict]:
        spoke: set[str] = set()
        spoke_outright: set[str] = set()
        for rule in self.rules:
            ahead = spoke if type(rule.says) is Remark else spoke_outright
            if ahead.isdisjoint(rule.yields_to) and (verdict := judge(rule, patient)):
                if not verdict.barred_by:
                    spoke.add(rule.id)
                if not (verdict.barred_by or verdict.condition):
                    spoke_outright.add(rule.id)
                if rule.id not in self.off:
                    yield verdict


class _Shown:
    """A fact in a rule's words: `{potassium}` is its value, and `{potassium.stated}` adds its name and date."""

    def __init__(self, key: str, patient: Patient) -> None:
        self._known = (patient.catalog, key, patient[key])

    def __str__(self) -> str:
        return fact_text(*self._known)

    @property
    def stated(self) -> str:
        return stated(*self._known)


class _Blanks:
    def __init__(self, rule: Rule, patient: Patient) -> None:
        self._rule, self._patient = rule, patient

    def __getitem__(self, key: str) -> _Shown | str:
        patient = self._patient
        if key != "taken":
            return _Shown(key, patient)
        drugs = [part for part in self._rule.indication.walk() if isinstance(part, Taking) and patient.meets(part)]
        return listed(list(dict.fromkeys(drug.name or drug.label(patient.catalog) for drug in drugs)))


def _finding(verdict: Verdict, says: Remark, patient: Patient) -> Finding:
    blanks = _Blanks(verdict.rule, patient)
    text, brief = capitalised(says.text.format_map(blanks)), says.brief.format_map(blanks)
    if verdict.condition:
        text, brief = f"If {verdict.condition}: {lowered(text)}", brief and f"{brief}, if {verdict.condition}"
    due_now = isinstance(says, Danger) and not verdict.condition
    rule = verdict.rule.id
    return Finding(check=rule, rule=rule, status=says.status, text=text, brief=brief, due_now=due_now)


def _action(verdict: Verdict, patient: Patient) -> Action:
    rule, says = verdict.rule, verdict.rule.says
    assert isinstance(says, Suggestion)
    is_due = says.due_now if isinstance(says.due_now, bool) else patient.meets(says.due_now)
    return Action(
        rule=rule.id,
        order=says.order,
        label=says.label,
        brief=says.brief,
        why=capitalised(says.why.format_map(_Blanks(rule, patient))),
        source=rule.source,
        routine=says.routine,
        due_now=bool(is_due and not verdict.condition),
        condition=verdict.condition,
        check_first=verdict.check_first,
        drugs=(says.drug,) if says.drug else (),
    )


def _one_for_each_order(offered: list[Verdict], patient: Patient) -> list[Action]:
    """Of two ways to the same order, the first that needs no condition is kept."""
    by_order: dict[str, list[Action]] = {}
    cleared: dict[str, None] = {}
    for verdict in offered:
        action = _action(verdict, patient)
        by_order.setdefault(action.order, []).append(action)
        if action.drugs:
            cleared |= dict.fromkeys(verdict.cleared)
    values = [f"{lowered(label_of(patient.catalog, key))} {_Shown(key, patient)}" for key in cleared]
    return [
        _worded(_drug_review(same, values) if same[0].drugs else min(same, key=lambda action: bool(action.condition)))
        for same in by_order.values()
    ]


def _drug_review(gaps: list[Action], values: list[str]) -> Action:
    """One action for all the classes. Each gap's `brief` names its class, and its `why` adds anything further."""
    by_condition: dict[str, list[str]] = {}
    for gap in sorted(gaps, key=lambda gap: bool(gap.condition)):
        by_condition.setdefault(gap.condition, []).append(gap.brief)
    found = [f"no {listed(names, 'or')} found" for names in by_condition.values()]
    whys = [
        f"{capitalised(text)} in the records read; consider starting{f', if {condition}' if condition else ''}."
        for text, condition in zip(found, by_condition, strict=True)
    ]
    whys += [gap.why for gap in gaps if gap.why]
    if values:
        whys.append(f"{capitalised(', '.join(values))}.")
    return replace(
        gaps[0],
        brief=found[0],
        condition=next(iter(by_condition)),
        why=" ".join(whys),
        source="; ".join(dict.fromkeys(source for gap in gaps for source in gap.source.split("; "))),
        due_now=any(gap.due_now for gap in gaps),
        check_first=tuple(dict.fromkeys(check for gap in gaps for check in gap.check_first)),
        drugs=tuple(drug for gap in gaps for drug in gap.drugs),
        rules=tuple(gap.rule for gap in gaps),
    )


def _worded(action: Action) -> Action:
    """The condition and the checks go into the words, as some clients show a label or a note and nothing else."""
    if condition := action.condition:
        joiner = " and" if ", if " in action.label else ","
        action = replace(
            action, label=f"{action.label}{joiner} if {condition}", brief=f"{action.brief}, if {condition}"
        )
    if action.check_first:
        action = replace(action, why=f"{action.why} Check first: {'; '.join(action.check_first)}.")
    return action
