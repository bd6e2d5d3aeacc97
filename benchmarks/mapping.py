"""Time to read a chart and work out every defined fact, as the chart grows.

uv run python -m benchmarks.mapping
"""

import json
import time
from timeit import repeat

from benchmarks.charts import generated_chart
from fhir_mapping.catalog.catalog import default_catalog
from fhir_mapping.chart.files import Export, parse_resources
from fhir_mapping.mapper import Facts
from fhir_mapping.timeline import Moment


def map_all(content: bytes) -> None:
    catalog = default_catalog()
    facts = Facts(Export(catalog, parse_resources(content, "chart")).chart(), Moment(time.time(), current=True))
    for name in catalog.definitions:
        facts[name]


def main() -> None:
    print("| Resources | ms | Microseconds per resource |\n|---|---|---|")
    for size in (300, 3000, 30_000):
        entries = [{"resource": resource} for resource in generated_chart("hf-high", size)]
        content = json.dumps({"resourceType": "Bundle", "entry": entries}).encode()
        seconds = min(repeat(lambda content=content: map_all(content), timer=time.process_time, repeat=7, number=1))
        print(f"| {size} | {1e3 * seconds:.1f} | {1e6 * seconds / size:.1f} |")


if __name__ == "__main__":
    main()
