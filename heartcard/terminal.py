"""Assessments for a terminal: the cards' words, wrapped."""

import textwrap
from collections.abc import Iterator

from clinical_questions.assessment import Assessment
from clinical_questions.assessor import Assessor
from clinical_questions.wording.short_card import in_full

_WIDTH = 110


def as_text(assessment: Assessment, assessor: Assessor) -> str:
    return "\n".join(_lines(assessment, assessor))


def _lines(assessment: Assessment, assessor: Assessor) -> Iterator[str]:
    configured = assessor.questions[assessment.question]
    title = configured.question.title
    if assessment.status == "not-applicable":
        yield f"{title}: no card; {assessment.why}."
    elif assessment.status == "undetermined":
        yield f"{title}: no card; cannot tell if it applies ({assessment.why or 'a fault of ours'})."
    else:
        narrative = in_full(assessment, configured, assessor.catalog)
        yield narrative.summary
        yield from textwrap.wrap(narrative.lead, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        for heading, lines in narrative.sections:
            yield f"\n  {heading}"
            for line in lines:
                yield textwrap.fill(
                    line, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
                )
