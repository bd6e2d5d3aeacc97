"""`heartcard monitor`: the record as one HTML file, in which no patient can be recognised."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from clinical_questions.assessor import Assessor
from clinical_questions.phrases import label_of, lowered
from fhir_mapping.selectors import is_key
from heartcard.monitoring.drift import drift
from heartcard.monitoring.outcomes import Outcomes
from heartcard.monitoring.small_counts import Block, Cells, MonitorFinding
from heartcard.monitoring.usage import ModelUse, QuestionUse, Usage
from models_onnx.manifest import Manifest
from training.reports.pages import pages

TITLE = "Heartcard monitoring report"

# Ours: when the first screen remarks on them.
MANY_NO_COMMENTS = 0.25
MANY_OVERRIDES = 0.5

_REASONS = {
    "outside-population": "Outside the model's population",
    "out-of-range": "Input out of range",
    "missing-input": "Missing input",
    "in-doubt": "In doubt between the cut-offs",
    "too-early": "Too early",
    "outcome-known": "Outcome already known",
    "unavailable": "A fault of Heartcard's",
}
_VERDICTS = ("accepted", "overridden", "no feedback")


@dataclass
class ReportSection:
    heading: str
    level: int
    note: str = ""
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Monitor:
    usage: Usage
    assessor: Assessor
    cells: Cells
    outcomes: Outcomes | None
    points_horizon: int
    """For a score that gives no rate, and so names no horizon."""
    findings: list[MonitorFinding] = field(default_factory=list)

    def page(self, made: str) -> str:
        used = sorted(self.usage.questions.items())
        sections = [section for name, use in used for section in self._question(name, use)]
        periods = sorted(period for _, use in used for period in use.volume)
        template = pages("heartcard.monitoring").get_template("monitor.html")
        return template.render(
            title=TITLE,
            made=made,
            span=" to ".join(dict.fromkeys(periods[:1] + periods[-1:])),
            smallest=self.cells.smallest,
            with_outcomes=self.outcomes is not None,
            overview=[
                ["Question", "Patients", "Assessments", "No comment", "Silent or by API", "Shown as a card"],
                *(self._overview(name, use) for name, use in used),
            ],
            findings=self.findings,
            sections=sections,
        )

    def _title(self, question: str) -> str:
        return self.assessor.questions[question].question.title if question in self.assessor.questions else question

    def _overview(self, question: str, use: QuestionUse) -> list[str]:
        total = use.total
        count = total["answered"] + total["no-comment"]
        shares = [self.cells.share(total[kind], count) for kind in ("no-comment", "silent", "card")]
        patients = len(set().union(*use.patients.values()))
        return [self._title(question), self.cells.count(patients), self.cells.count(count), *shares]

    def _question(self, name: str, use: QuestionUse) -> Iterator[ReportSection]:
        title, configured = self._title(name), self.assessor.questions.get(name)
        yield ReportSection(title, 2, blocks=[self._volume(use), *self._feedback(title, use)])
        manifests = {model.manifest.graph_sha256: model.manifest for model in (configured.models if configured else ())}
        for (model, version, graph), of_model in use.models.items():
            manifest = manifests.get(graph)
            about = manifest.title if manifest else f"{model} ({graph[:8]})"
            section = ReportSection(f"{about}, version {version}", 3, blocks=[self._no_comments(about, of_model)])
            if manifest:
                block, drifted = drift(manifest, of_model, self.assessor.catalog, self.cells)
                section.blocks.append(block)
                if drifted:
                    self.findings.append(MonitorFinding("caution", about, f"Drift in {'; '.join(drifted)}."))
            else:
                section.note = "The site file given to this report does not have this model, so its drift is not shown."
            if any(scored.estimate.evidence == "simulated" for scored in of_model.scored.values()):
                self.findings.append(MonitorFinding("fail", about, "It was fitted on simulated patients."))
            outcome = configured.question.outcome if configured else ""
            section.blocks += self._accuracy(about, manifest, of_model, outcome)
            yield section

    def _accuracy(self, about: str, manifest: Manifest | None, use: ModelUse, outcome: str) -> Iterator[Block]:
        if not self.outcomes:
            return
        # Its plotting and fitting libraries take longer to import than the rest of the report takes to write.
        from heartcard.monitoring.performance import performance, targets

        for target in targets(manifest, use, outcome, self.points_horizon):
            block, findings = performance(about, use, target, self.outcomes, self.usage, self.cells)
            self.findings += findings
            yield block

    def _volume(self, use: QuestionUse) -> Block:
        periods = sorted(use.volume.items())
        totals = [counts["answered"] + counts["no-comment"] for _, counts in periods]
        grid = [[self.usage.by.title(), "Patients", "Assessments", "No comment", "Silent or by API", "Shown as a card"]]
        for (period, counts), total, shown in zip(periods, totals, self.cells.parts(totals, False), strict=True):
            shares = [self.cells.share(counts[kind], total) for kind in ("no-comment", "silent", "card")]
            patients = self.cells.count(len(use.patients[period]))
            grid.append([period, *([shown] * 5 if shown == "hidden" else [patients, shown, *shares])])
        note = "The rest were asked for by other programs, or held back because the user had overridden the same card."
        return Block("Volume", grid, note if use.total["other"] else "")

    def _feedback(self, title: str, use: QuestionUse) -> list[Block]:
        if not use.cards:
            return [Block("Accepted and overridden cards", note="No clinician has been shown a card.")]
        cells = self.cells
        grid = [["Card", "Shown", *map(str.capitalize, _VERDICTS)]]
        for indicator, counts in sorted(use.cards.items()):
            grid.append([indicator.title(), cells.count(counts.total()), *cells.parts([counts[v] for v in _VERDICTS])])
        total: Counter[str] = sum(use.cards.values(), Counter())
        answers = total["accepted"] + total["overridden"]
        if total["overridden"] > MANY_OVERRIDES * answers and not cells.is_small(total["overridden"]):
            text = f"Of the cards that got feedback, {cells.share(total['overridden'], answers)} were overridden."
            self.findings.append(MonitorFinding("caution", title, text))
        note = "A card's latest feedback counts. Many EHRs send none, so no feedback does not mean ignored."
        blocks = [Block("Accepted and overridden cards", grid, note)]
        if use.accepted:
            rows = [[label, cells.count(count)] for label, count in use.accepted.most_common()]
            blocks.append(Block("Suggestions that were accepted", [["Suggestion", "Cards"], *rows]))
        if use.overrides:
            reasons, counted = zip(*use.overrides.most_common(), strict=True)
            rows = [list(row) for row in zip(reasons, cells.parts(counted), strict=True)]
            blocks.append(Block("Why cards were overridden", [["Reason", "Cards"], *rows]))
        return blocks

    def _no_comments(self, about: str, use: ModelUse) -> Block:
        cells, catalog = self.cells, self.assessor.catalog
        note = f"No comment in {cells.share(use.declined, use.estimates)} of {cells.count(use.estimates)} estimates."
        if cells.is_small(use.estimates):
            return Block("No comment", note="Too few estimates so far.")
        rows = []
        # Ties go by name, so that one record always gives one report.
        for (code, key, why), count in sorted(use.reasons.items(), key=lambda item: (-item[1], item[0])):
            fact = label_of(catalog, key) if is_key(catalog, key) else key
            if why:
                fact += f": {why.replace('-', ' ')}"
            rows.append([_REASONS.get(code, code), fact, cells.share(count, use.estimates)])
        if any(code == "unavailable" for code, _, _ in use.reasons):
            self.findings.append(
                MonitorFinding("fail", about, "Some estimates were unavailable: read the server's log.")
            )
        if use.declined > MANY_NO_COMMENTS * use.estimates and use.declined >= cells.smallest:
            reason, fact, _ = rows[0]
            cause = f"{lowered(reason)} ({fact})" if fact else lowered(reason)
            self.findings.append(MonitorFinding("caution", about, f"{note} The commonest reason: {cause}."))
        if not rows:
            return Block("No comment", note=note)
        return Block("No comment", [["Reason", "Fact", "Estimates"], *rows], f"{note} One can have several reasons.")
