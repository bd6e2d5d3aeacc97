"""What the heart failure card says on other people's charts: `python -m benchmarks.real_charts`.

It needs HEARTCARD_OUTSIDE_DATA, and prints the tables of docs/real-charts.md.
"""

import csv
import gzip
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from cds_hooks.cards import markdown
from clinical_questions.assessment import Assessment
from clinical_questions.assessor import assess_question
from clinical_questions.leading import leading
from clinical_questions.wording.short_card import for_a_card
from fhir_mapping.catalog.searches import SEARCHES
from fhir_mapping.chart.chart import Chart
from fhir_mapping.chart.completeness import WHOLE
from fhir_mapping.chart.files import Export, read_resources
from fhir_mapping.mapper import Facts
from fhir_mapping.readers.conditions import episodes
from fhir_mapping.readers.observations import series
from fhir_mapping.timeline import Moment, Window
from fhir_mapping.times import DAY
from heartcard.demo.patients import Json, write_chart
from heartcard.settings import load_setup

ASSESSOR = load_setup(None).assessor
ASKED, CATALOG = ASSESSOR.questions["heart-failure"], ASSESSOR.catalog

Visit = tuple[Chart, Moment]

_MUSIC_RESULTS = {
    "lvef": ("LVEF (%)", 1),
    "systolic_bp": ("Systolic blood pressure (mmHg)", 1),
    "bmi": ("Body Mass Index (Kg/m2)", 1),
    "creatinine": ("Creatinine (?mol/L)", 88.4),
    "potassium": ("Potassium (mEq/L)", 1),
    "qrs_duration": ("QRS duration (ms)", 1),
}
_MUSIC_YES = {
    "diabetes": ("Diabetes (yes=1)", "1"),
    "hypertension": ("History of hypertension (yes=1)", "1"),
    "myocardial_infarction": ("Prior Myocardial Infarction (yes=1)", "1"),
    "lbbb": ("Intraventricular conduction disorder", "2"),
    "persistent_or_permanent_af": ("ECG rhythm ", "1"),
    "icd_present": ("Prior implantable device", "5"),
    "crt_present": ("Prior implantable device", "4"),
    "heart_failure_beta_blocker": ("Betablockers (yes=1)", "1"),
    "acei": ("ACE inhibitor (yes=1)", "1"),
    "arb": ("Angiotensin-II receptor blocker (yes=1)", "1"),
    "mra": ("Spironolactone (yes=1)", "1"),
    "oral_anticoagulant": ("Anticoagulants/antitrombotics  (yes=1)", "1"),
}


def mimic_iii(data: Path) -> Iterator[Visit]:
    folder = data / "fhir/mimic-iii-heart-failure"
    for row in csv.DictReader((folder / "discharges.csv").read_text().splitlines()):
        if row["hospice"] == "no":
            chart = Export(CATALOG, read_resources([folder / row["file"]])).chart()
            yield chart, Moment(datetime.fromisoformat(row["discharge"]).timestamp(), discharge=True)


def mimic_iv(data: Path) -> Iterator[Visit]:
    """Each patient's last discharge alive, other than to a hospice, with heart failure on the chart."""
    folder = data / "fhir/mimic-iv-demo"
    discharges: defaultdict[str, list[float]] = defaultdict(list)
    for line in gzip.decompress((folder / "MimicEncounter.ndjson.gz").read_bytes()).splitlines():
        stay = json.loads(line)
        disposition = str(stay["hospitalization"].get("dischargeDisposition"))
        if "DIED" not in disposition and "HOSPICE" not in disposition:
            patient = stay["subject"]["reference"].removeprefix("Patient/")
            discharges[patient].append(datetime.fromisoformat(stay["period"]["end"]).timestamp())
    for chart in Export(CATALOG, read_resources(sorted(folder.glob("*.ndjson.gz")))).charts():
        for time in sorted(discharges[chart.patient_id], reverse=True):
            facts = Facts(chart, Moment(time, discharge=True))
            if facts["heart_failure"].value and not facts.deceased:
                yield chart, facts.moment
                break


def synthea(data: Path) -> Iterator[Visit]:
    """A month after each heart failure patient's last LVEF."""
    for path in sorted((data / "fhir/synthea").glob("*.json.gz")):
        chart = Export(CATALOG, read_resources([path])).chart()
        latest = Facts(chart, Moment(datetime.now(UTC).timestamp()))
        results = series(latest.records, "lvef", Window(latest.moment.time))
        if episodes(latest.records, "heart_failure") and results and results[-1].time:
            yield chart, Moment(results[-1].time.end + 30 * DAY)


def music(data: Path, with_class_and_onset: bool = True) -> Iterator[Visit]:
    """Those with an LVEF of 35% or less. The table has no dates, so illness and therapy are made long-standing."""
    lines = (data / "cohorts/music/subject-info.csv").read_text("utf-8-sig").splitlines()
    for row in csv.DictReader(lines, delimiter=";"):
        story: Json = {"age": int(row["Age"].replace(">89", "90")), "heart_failure": [True, 800]}
        story["sex"] = "male" if row["Gender (male=1)"] == "1" else "female"
        story |= {name: [True, 800] for name, (header, yes) in _MUSIC_YES.items() if row[header] == yes}
        for name, (header, divisor) in _MUSIC_RESULTS.items():
            if row[header].strip():
                story[name] = float(row[header].replace(",", ".")) / divisor
        if story.get("lvef", 100) > 35:
            continue
        if with_class_and_onset:
            story["nyha"] = int(row["NYHA class"])
        resources = write_chart(CATALOG, "p", story).resources
        if not with_class_and_onset:
            del next(entry for entry in resources if entry["resourceType"] == "Condition")["onsetDateTime"]
        chart = Export(CATALOG, read_resources(resources)).chart()
        chart.note(SEARCHES, WHOLE)
        yield chart, Moment(datetime.now(UTC).timestamp() + 1, current=True)


def counts(assessments: list[Assessment]) -> dict[str, object]:
    cards = [assessment for assessment in assessments if assessment.has_card]
    leaders = [leader for card in cards if (leader := leading(ASKED.question, card.estimates))]
    words = [len(markdown(for_a_card(card, ASKED, CATALOG)).split()) for card in cards]
    warnings = sum(card.due_now for card in cards)
    return {
        "Charts": len(assessments),
        "A card with a figure or an action": sum(card.status == "answered" or bool(card.actions) for card in cards),
        "A single figure": sum(leader.risks[0].risk is not None for leader in leaders),
        "A range": sum(leader.risks[0].risk is None for leader in leaders),
        "An action that is not routine": sum(any(not action.routine for action in card.actions) for card in cards),
        "A danger": sum(any(finding.due_now for finding in card.findings) for card in cards),
        "Warnings": f"{warnings} ({warnings / len(cards):.0%})",
        "Words in the detail, median": round(median(words)),
    }


def firings(assessments: list[Assessment]) -> dict[str, object]:
    spoke: Counter[str] = Counter()
    for assessment in assessments:
        spoke.update(finding.rule for finding in assessment.findings)
        spoke.update(rule for action in assessment.actions for rule in action.rules or [action.rule])
    withheld = Counter(item.rule for assessment in assessments for item in assessment.withheld)
    ids = [*(rule.id for rule in ASKED.question.rules), "missing-input"]
    return {f"`{rule}`": f"{spoke[rule]} ({withheld[rule]})" if withheld[rule] else spoke[rule] or "" for rule in ids}


def table(corner: str, columns: dict[str, dict[str, object]]) -> str:
    rows = [[corner, *columns], ["---"] * (len(columns) + 1)]
    for name in next(iter(columns.values())):
        cells = [str(column[name]) for column in columns.values()]
        if any(cells):
            rows.append([name, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    data = Path(os.environ["HEARTCARD_OUTSIDE_DATA"])
    visits = {
        "MIMIC-III": mimic_iii(data),
        "MIMIC-IV": mimic_iv(data),
        "Synthea": synthea(data),
        "MUSIC": music(data),
        "MUSIC, no class or onset": music(data, with_class_and_onset=False),
    }
    assessed = {
        name: [assess_question(ASKED, Facts(*visit), at_bedside=True) for visit in listed]
        for name, listed in visits.items()
    }
    print(table("", {name: counts(assessments) for name, assessments in assessed.items()}), end="\n\n")
    print(table("Rule", {name: firings(assessments) for name, assessments in assessed.items()}))


if __name__ == "__main__":
    main()
