"""The fact reference, written from the definitions: `python -m fhir_mapping.fact_page docs/facts.md`."""

import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path

from fhir_mapping.catalog.catalog import Catalog, default_catalog
from fhir_mapping.catalog.schema import Category, Drug, History, Quantity
from fhir_mapping.catalog.terminology import listed_codes
from fhir_mapping.readers.derived import DERIVED
from fhir_mapping.selectors import SELECTORS
from fhir_mapping.times import DAY

_INTRODUCTION = """# Facts

<!-- Generated: python -m fhir_mapping.fact_page docs/facts.md -->

The codes, drug names and their sources are in [the definitions](../fhir_mapping/catalog/definitions/); they have
had no clinical review. [Mapping](mapping.md) gives the rules. Any fact can also be given as an Observation coded
`urn:heartcard:fact` with its name, which is how one with no source below arrives.
"""


def reference(catalog: Catalog) -> str:
    lines = [_INTRODUCTION, "## Selectors\n", "| Key | Selects |\n|---|---|", "| `name` | The latest. |"]
    lines += [f"| `name@{selector}` | {meaning} |" for selector, meaning in SELECTORS.items()]
    kinds = {Quantity: "Quantities", Category: "Answers", History: "Illnesses, procedures and devices", Drug: "Drugs"}
    for kind, heading in kinds.items():
        lines += [f"\n## {heading}\n", "| Fact | Meaning | Values | Source |\n|---|---|---|---|"]
        for name, definition in sorted(catalog.definitions.items()):
            if isinstance(definition, kind):
                meaning = f"{definition.label}. {definition.note}".strip()
                cells = (f"`{name}`", meaning, "; ".join(_values(catalog, name)), "; ".join(_sources(catalog, name)))
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _values(catalog: Catalog, name: str) -> Iterator[str]:
    definition = catalog.definitions[name]
    if isinstance(definition, Quantity):
        yield f"{definition.plausible[0]:g} to {definition.plausible[1]:g} `{definition.unit}`"
        if definition.units:
            yield "also " + ", ".join(f"`{unit}`" for unit in definition.units)
    else:
        yield ", ".join(str(choice).lower() for choice in catalog.choices(name))
    if isinstance(definition, History):
        yield "ever" if definition.lasts == "ever" else "until resolved"
    elif not isinstance(definition, Drug) and name not in ("age", "care_setting"):
        yield "any age" if catalog.windows[name] == inf else f"{catalog.windows[name] / DAY:g} days"


def _sources(catalog: Catalog, name: str) -> Iterator[str]:
    definition = catalog.definitions[name]
    listed = [codes for role, _, codes in listed_codes(definition) if role not in ("excludes", "unknown", "answer")]
    if systems := sorted({system for codes in listed for system in codes}):
        yield ", ".join(systems)
    if isinstance(definition, Drug) and definition.names:
        yield "names"
    if included := catalog.members[name][1:]:
        yield "includes " + ", ".join(f"`{member}`" for member in included)
    if name in DERIVED:
        inputs = ", ".join(f"`{fact}`" for fact in DERIVED[name].inputs)
        yield f"derived from {inputs}" if inputs else "derived"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(default_catalog()), "utf-8")
