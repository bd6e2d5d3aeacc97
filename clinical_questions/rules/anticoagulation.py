"""Atrial fibrillation with no anticoagulant, which is flagged on whichever card the patient gets."""

from clinical_questions.rules.clauses import AddsUp, FirstOf, Surely
from clinical_questions.rules.readings import Dated, Found, Is, Measured, Suspected, Taking
from clinical_questions.rules.rule import Rule, Suggestion
from clinical_questions.rules.terms import AT_DISCHARGE, BLOOD_TEST, PALLIATIVE, PREGNANT

_AF_OR_FLUTTER = Found("atrial_fibrillation") | Found("atrial_flutter") | Is("cardiac_rhythm", ("af", "flutter"))

_ONE_POINT_EACH = (
    Found("heart_failure") | Measured("lvef", "<=", 40),
    Found("hypertension"),
    Measured("age", ">=", 65),
    Found("diabetes"),
    Found("vascular_disease"),
)
_STROKE_RISK = (Found("stroke_or_tia") | Measured("age", ">=", 75) | AddsUp(_ONE_POINT_EACH, at_least=2)).named(
    "CHA₂DS₂-VASc of 2 or more without the point for sex"
)

NO_ANTICOAGULANT = Rule(
    id="af-no-anticoagulant",
    title="Anticoagulation in atrial fibrillation",
    says=Suggestion(
        order="anticoagulation_review",
        label="Review oral anticoagulation",
        brief="AF with no anticoagulant found",
        why="AF or flutter, CHA₂DS₂-VASc 2 or more apart from sex; no oral anticoagulant found in the records read.",
        due_now=True,
    ),
    # During a stay, an anticoagulant is often held on purpose.
    indication=(_AF_OR_FLUTTER | Suspected("atrial_fibrillation"))
    & _STROKE_RISK
    & ~Taking("oral_anticoagulant")
    & (AT_DISCHARGE | ~Surely(Is("care_setting", ("inpatient",)))),
    hangs_on=(FirstOf((_AF_OR_FLUTTER, True)).named("AF or flutter is confirmed"),),
    contraindications=(
        Suspected("intracranial_hemorrhage"),
        Dated("major_bleeding@30d"),
        Surely(Measured("platelets", "<", 50)),
        Surely(Measured("hemoglobin", "<", 8, BLOOD_TEST)),
        Surely(Suspected("appendage_occlusion")),
        Surely(Found("oral_anticoagulant@stopped")),
        PREGNANT,
        PALLIATIVE,
    ),
    cautions=(
        Found("oral_anticoagulant@allergy", "the recorded reaction to an anticoagulant"),
        Found("major_bleeding@365d", "the bleeding of the last year"),
        Taking("heparin").named("whether the heparin is at a treatment dose"),
        Taking("antiplatelet").named("the need for the antiplatelet drug"),
        Measured("egfr", "<", 30).named("kidney function, for the choice of drug"),
        Found("hepatic_insufficiency"),
    ),
    source="ESC AF guideline 2024; ACC/AHA/ACCP/HRS 2023",
    checked="The ESC's own text; the US guideline in a summary.",
    ours="The limits for platelets, haemoglobin, eGFR and a recent bleed. Any intracranial haemorrhage on record "
    "leaves the decision to the clinician, as the guidelines differ.",
)
