"""A missing or unsuitable anticoagulant, which is flagged on whichever card the patient gets."""

from clinical_questions.rules.clauses import AddsUp, AnyOf, FirstOf, Surely
from clinical_questions.rules.readings import Dated, Found, Is, Lacking, Measured, Risen, Suspected, Taking
from clinical_questions.rules.rule import Danger, Remark, Rule, Suggestion
from clinical_questions.rules.terms import AT_DISCHARGE, PALLIATIVE, PREGNANT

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

_NOT_ANTICOAGULATED = (
    (_AF_OR_FLUTTER | Suspected("atrial_fibrillation"))
    & _STROKE_RISK
    & ~Taking("oral_anticoagulant")
    # During a stay, an anticoagulant is often held on purpose.
    & (AT_DISCHARGE | ~Surely(Is("care_setting", ("inpatient",))))
)
_CONFIRMED = FirstOf((_AF_OR_FLUTTER, True)).named("AF or flutter is confirmed")
_BARS = (
    Suspected("intracranial_hemorrhage"),
    Dated("major_bleeding@30d"),
    Surely(Measured("platelets", "<", 50)),
    Surely(Measured("hemoglobin@30d-lowest", "<", 8)),
    Surely(Risen("hemoglobin@30d-highest", "hemoglobin", times=1.4)).named(
        "a steep fall in haemoglobin within 30 days"
    ),
    Surely(Found("oral_anticoagulant@stopped")),
    PREGNANT,
)
_DECIDED = (Surely(Suspected("appendage_occlusion")), PALLIATIVE)
_SOURCE = "ESC AF guideline 2024; ACC/AHA/ACCP/HRS 2023"
_READ = "The ESC's own text; the US guideline in a summary."

_VALVES = "ESC/EACTS valve guideline 2025; ACC/AHA/ACCP/HRS 2023"

RULES = (
    Rule(
        id="doac-with-mechanical-valve",
        title="A DOAC with a mechanical valve",
        says=Danger(
            brief="DOAC with a mechanical valve",
            text="A mechanical valve is on record, on a DOAC. It needs a vitamin K antagonist; get advice today, and "
            "leave no gap in anticoagulation.",
        ),
        indication=Taking("doac") & Suspected("mechanical_valve"),
        source=_VALVES,
        checked=_READ,
    ),
    Rule(
        id="doac-with-mitral-stenosis",
        title="A DOAC with mitral stenosis",
        says=Danger(
            brief="DOAC unsuitable",
            text="AF with mitral stenosis needs a vitamin K antagonist in place of the DOAC, with no gap between them.",
        ),
        indication=Taking("doac") & _AF_OR_FLUTTER & Suspected("mitral_stenosis"),
        conditional_on=(FirstOf().named("the mitral stenosis is moderate or severe"),),
        source=_VALVES,
        checked=_READ,
        own_limits="The grade of the stenosis is not read, so it is always left to the clinician.",
    ),
    Rule(
        id="af-no-anticoagulant",
        title="Anticoagulation in atrial fibrillation",
        says=Suggestion(
            order="anticoagulation_review",
            label="Review oral anticoagulation",
            brief="AF with no anticoagulant found",
            why="AF or flutter, CHA₂DS₂-VASc 2 or more without sex; no oral anticoagulant found in the records read.",
            due_now=True,
        ),
        indication=_NOT_ANTICOAGULATED,
        conditional_on=(_CONFIRMED,),
        contraindications=(*_BARS, *_DECIDED),
        cautions=(
            Lacking("oral_anticoagulant@stopped").named("why an anticoagulant was stopped"),
            Found("oral_anticoagulant@allergy", "the recorded reaction to an anticoagulant"),
            Found("major_bleeding@365d", "the bleeding of the last year"),
            Measured("hemoglobin", "<", 10).named("the cause of the anaemia"),
            Taking("heparin").named("whether the heparin is at a treatment dose"),
            Taking("antiplatelet").named("the need for the antiplatelet drug"),
            (Suspected("valve_intervention") | Found("rheumatic_heart_disease")).named(
                "a mechanical valve or mitral stenosis, which needs warfarin"
            ),
            Measured("egfr", "<", 30).named("kidney function, for the choice of drug"),
            Found("hepatic_insufficiency"),
        ),
        source=_SOURCE,
        checked=_READ,
        own_limits="The limits for platelets, haemoglobin, eGFR and a recent bleed. Any intracranial haemorrhage on "
        "record leaves the decision to the clinician, as the guidelines differ.",
    ),
    Rule(
        id="af-anticoagulant-barred",
        title="Atrial fibrillation, when an anticoagulant may be unsafe",
        says=Remark(
            text="AF with no oral anticoagulant found. None is suggested, as the record shows a possible bar; stroke "
            "prevention needs a specialist's plan."
        ),
        indication=_NOT_ANTICOAGULATED & _CONFIRMED & AnyOf(_BARS),
        contraindications=_DECIDED,
        source=_SOURCE,
        checked=_READ,
    ),
)
