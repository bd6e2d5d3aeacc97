"""A rule: who it is for, who it is not for, what it says, and where it comes from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from clinical_questions.rules.clauses import Clause, Patient
from clinical_questions.rules.readings import About, Found, Measured


@dataclass(frozen=True, kw_only=True)
class Remark:
    """A finding. Its words may hold `{fact}`, `{fact.stated}` and `{taken}`."""

    status: Literal["present", "absent", "not-assessed"] = "present"
    text: str
    brief: str = ""
    """For the summary line."""


@dataclass(frozen=True, kw_only=True)
class Danger(Remark):
    """A finding to act on now."""


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    order: str
    """The fact that it would bring about."""
    label: str
    brief: str
    why: str
    due_now: Clause | bool = False
    routine: bool = False
    drug: str = ""
    """The class that it proposes. Suggestions with one order and a class each become one action."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    title: str
    says: Remark | Suggestion
    indication: Clause
    hangs_on: tuple[Clause, ...] = ()
    """More of the indication: things that the clinician knows. If just one is not known, it becomes a condition."""
    contraindications: tuple[Clause, ...] = ()
    cautions: tuple[Clause, ...] = ()
    """Named as something to check first when they hold. They bar nothing."""
    yields_to: tuple[str, ...] = ()
    """Earlier rules that silence this one when they speak. One that speaks on a condition silences only a remark."""
    source: str
    checked: str
    """How the source was read."""
    ours: str = ""
    """The limits that are Heartcard's own."""

    @cached_property
    def is_ordered(self) -> Clause | None:
        return Found(f"{self.says.order}@ordered") if isinstance(self.says, Suggestion) else None

    def clauses(self) -> Iterator[Clause]:
        """All of them, with their parts."""
        due_now = self.says.due_now if isinstance(self.says, Suggestion) else None
        listed = (self.indication, *self.hangs_on, *self.contraindications, *self.cautions, self.is_ordered, due_now)
        for clause in listed:
            if isinstance(clause, Clause):
                yield from clause.walk()

    @cached_property
    def keys(self) -> tuple[str, ...]:
        readings = (clause for clause in self.clauses() if isinstance(clause, About))
        return tuple(dict.fromkeys(key for reading in readings for key in reading.keys_read()))


class Verdict(NamedTuple):
    """On a rule whose indication holds, or hangs on one thing."""

    rule: Rule
    condition: str
    barred_by: tuple[str, ...]
    check_first: tuple[str, ...]
    cleared: tuple[str, ...]
    """The facts whose fresh values were within the limits of its contraindications."""


def judge(rule: Rule, patient: Patient) -> Verdict | None:
    """None is silence."""
    if not patient.meets(rule.indication):
        return None
    unsettled = [clause for clause in rule.hangs_on if not patient.meets(clause)]
    if len(unsettled) > 1 or any(patient.meets(clause) is False for clause in unsettled):
        return None
    barred_by = [clause.as_found(patient) for clause in rule.contraindications if patient.meets(clause)]
    doubts = [clause for clause in rule.contraindications if patient.meets(clause) is None]
    doubts += [clause for clause in rule.cautions if patient.meets(clause)]
    measured = [clause for clause in rule.contraindications if isinstance(clause, Measured)]
    return Verdict(
        rule,
        condition=unsettled[0].to_check(patient) if unsettled else "",
        barred_by=tuple(barred_by),
        check_first=tuple(dict.fromkeys(clause.to_check(patient) for clause in doubts)),
        cleared=tuple(clause.key for clause in measured if patient.meets(clause) is False),
    )
