"""From an export to a table that is whole or absent, and an account of what was read."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from clinical_questions.assessor import Assessor
from fhir_mapping.catalog.searches import SEARCHES_OF_TYPE
from heartcard.bulk.charts import NO_PATIENT, PATIENTS, Lists, lists_of
from heartcard.bulk.pieces import find_pieces
from heartcard.bulk.sorting import Sorted
from heartcard.bulk.tables import Row, check_output, write_table
from heartcard.bulk.workers import Job, Task, rows_of, sort_export, versions_of, workers_for
from heartcard_support.errors import InputError
from heartcard_support.output import private_folder

ROWS = "rows"
_MOST_SHOWN = 100


@dataclass(frozen=True)
class Options:
    export: Sequence[Path]
    out: Path
    config: Path | None = None
    jobs: int | None = None
    scheduler: str | None = None
    scratch: Path | None = None
    replace: bool = False
    progress: bool = False


def tabulate(
    task: Task, assessor: Assessor, options: Options, check: Callable[[Counter[str]], None] | None = None
) -> Counter[str]:
    """Writes the table, says on standard error what could not be read, and gives the task's counts.

    `check` sees the counts first. If it raises, no table is written.
    """
    out, columns = options.out.resolve(), task.columns(assessor)
    check_output(out, columns, options.replace)
    pieces, passed_over = find_pieces(options.export)
    if any(piece.path == out for piece in pieces):
        raise InputError(f"{options.out} is part of the export; name another file for --out")
    tally: Counter[str] = Counter()

    def counted(batches: Iterator[list[Row]]) -> Iterator[list[Row]]:
        for rows in batches:
            tally[ROWS] += len(rows)
            yield rows

    with ExitStack() as stack:
        beside = scratch = stack.enter_context(private_folder(out.parent, out.name))
        if options.scratch and options.scratch.resolve() != out.parent:
            scratch = stack.enter_context(private_folder(options.scratch.resolve(), out.name))
        job = Job(task, options.config and options.config.resolve(), scratch, beside, versions_of(assessor))
        workers = stack.enter_context(workers_for(job, assessor, pieces, options.jobs, options.scheduler))
        found = sort_export(job, pieces, workers, options.progress)
        lists = lists_of(found)
        _say(
            *_account(
                found, lists, assessor.catalog.searches_off, [path for path in passed_over if path.resolve() != out]
            )
        )
        written = beside / f"table{out.suffix}"
        write_table(written, columns, counted(rows_of(job, found, lists, workers, tally, options.progress)))
        if not tally[PATIENTS]:
            raise InputError("the export holds no patient; give all its files, with one resource on each line")
        if check:
            check(tally)
        with written.open("rb+") as file:
            os.fsync(file.fileno())
        written.replace(out)
    if tally[NO_PATIENT]:
        _say(f"{tally[NO_PATIENT]:,} {NO_PATIENT}; their age and sex are missing.")
    return tally


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def _account(found: Sequence[Sorted], lists: Lists, off: Set[str], passed_over: Sequence[Path]) -> Iterator[str]:
    types: Counter[str] = sum((each.types for each in found), Counter())
    if passed_over:
        names = ", ".join(path.name + "/" * path.is_dir() for path in passed_over[:10])
        yield f"Not read, as they are not NDJSON files of resources: {names}{', ...' * (len(passed_over) > 10)}"
    unused = [kind for kind, searches in SEARCHES_OF_TYPE.items() if set(searches) <= off and not types[kind]]
    if unused:
        yield f"The export has no {', '.join(unused)}; searches.off lets a no stand without them."
    if absent := [kind for kind in ("Patient", *SEARCHES_OF_TYPE) if not types[kind] and kind not in unused]:
        yield f"The export has no {', '.join(absent)}: what rests on those is missing, and never a no."
    if outcomes := types["OperationOutcome"]:
        yield f"The export holds {outcomes:,} OperationOutcome(s). Read them: the server may have left resources out."
    before: Counter[Path] = Counter()
    bad = []
    for each in found:
        bad += [line._replace(line=line.line + before[line.path]) for line in each.bad]
        before[each.piece.path] += each.lines
    # Those that spoil everybody's lists are the ones to mend first.
    for path, number, problem, spoils in sorted(bad, key=lambda line: not line.kind)[:_MOST_SHOWN]:
        yield f"{path}, line {number}: {problem}" + "; it could be anybody's" * bool(spoils)
    if count := sum(each.bad_count for each in found):
        yield (
            f"{count:,} bad line{'s' * (count > 1)}"
            + f", of which {_MOST_SHOWN} are listed" * (count > _MOST_SHOWN)
            + "."
        )
    if spoiled := sorted(lists.damaged - {"Observation"}):
        yield f"Nobody gets a no from {' or '.join(spoiled)} until you mend or remove those that could be anybody's."
    if "Observation" in lists.damaged:
        yield "A bad Observation could be anybody's newest result. Every row counts it under bad_lines."
