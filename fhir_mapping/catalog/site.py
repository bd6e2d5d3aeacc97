"""A site's additions to the definitions: local codes, system aliases, units, windows and its time zone."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.structs import replace

from fhir_mapping.catalog.catalog import Catalog, default_catalog, replaceable_facts, shipped_definitions
from fhir_mapping.catalog.schema import Answer, Category, Codes, Definition, Drug, History, Quantity, Strict, Vocabulary
from fhir_mapping.catalog.searches import SEARCHES
from heartcard_support.errors import InputError
from heartcard_support.toml import one_of, read_toml


class Searches(Strict, frozen=True, kw_only=True):
    off: tuple[str, ...] = ()
    accept_withheld: tuple[str, ...] = ()


class Site(Strict, frozen=True, kw_only=True):
    """docs/connecting.md describes each key."""

    time_zone: str | None = None
    definitions: tuple[str, ...] = ()
    other_drugs: tuple[str, ...] = ()
    systems: dict[str, str] = {}
    units: dict[str, str] = {}
    windows: dict[str, float] = {}
    codes: dict[str, tuple[str, ...]] = {}
    answers: dict[str, dict[str, tuple[str, ...]]] = {}
    value_sets: dict[str, tuple[str, ...]] = {}
    searches: Searches = Searches()


class _Contains(msgspec.Struct):
    system: str | None = None
    code: str | None = None
    contains: list["_Contains"] = []
    total: int = 0


class _ValueSet(msgspec.Struct):
    expansion: _Contains


def split_token(key: str, token: str) -> tuple[str, str]:
    system, _, code = token.partition("|")
    if not (system.strip() and code.strip()):
        raise InputError(f"{key}: {token!r} must be written as 'system|code'")
    return system.strip(), code.strip()


def site_catalog(site: Site, folder: Path, orders: Mapping[str, str]) -> Catalog:
    """`folder` holds the site file; the files that it names are relative to it. `orders` are more codes."""
    if not orders and all(getattr(site, key) == getattr(Site(), key) for key in Site.__struct_fields__):
        return default_catalog()
    shipped, vocabulary = shipped_definitions()
    definitions = dict(shipped)
    taken = shipped.keys() - replaceable_facts() if site.definitions else set()
    for name in site.definitions:
        own = _own_definitions(folder / name, taken, vocabulary)
        definitions |= own
        taken.update(own)
    vocabulary = _with_aliases(site, vocabulary, definitions)
    expanded = {
        name: [t for file in files for t in _expansion(folder / file)] for name, files in site.value_sets.items()
    }
    added: dict[str, Mapping[str, Collection[str]]] = {
        "codes": site.codes,
        "value_sets": expanded,
        "orders": {name: [token] for name, token in orders.items()},
    }
    for table, by_fact in added.items():
        for name, tokens in by_fact.items():
            one_of(table, name, definitions)
            definitions[name] = _with_codes(table, name, definitions[name], tokens, vocabulary)
    for name, answers in site.answers.items():
        one_of("answers", name, [fact for fact, each in definitions.items() if isinstance(each, Category)])
        category = definitions[name]
        assert isinstance(category, Category)
        if name == "care_setting":
            vocabulary = replace(vocabulary, settings=_with_answers(name, vocabulary.settings, answers, vocabulary))
        else:
            known = category.answers or (vocabulary.yes, vocabulary.no)
            definitions[name] = replace(category, answers=_with_answers(name, known, answers, vocabulary))
    for name, days in site.windows.items():
        one_of("windows", name, [*vocabulary.windows, *definitions])
        if not days > 0:
            raise InputError(f"windows.{name}: must be a number of days above 0")
    for search in site.searches.off:
        one_of("searches.off", search, SEARCHES.keys() - {"conditions"})
    for search in site.searches.accept_withheld:
        one_of("searches.accept_withheld", search, SEARCHES)
    vocabulary = replace(vocabulary, windows=vocabulary.windows | site.windows)
    zone = _zone(site.time_zone) if site.time_zone else None
    return Catalog(definitions, vocabulary, zone, site.windows, site.searches.off, site.searches.accept_withheld)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"time_zone: {name!r} is not known; allowed: IANA names such as Europe/Berlin") from None


def _own_definitions(path: Path, known: Collection[str], vocabulary: Vocabulary) -> dict[str, Definition]:
    own = read_toml(path, dict[str, Definition])
    for name, definition in own.items():
        if name in known or not name.isidentifier():
            raise InputError(f"{path}: {name!r} is already a fact, or is not made of letters, digits and underscores")
        one_of(f"{path}: {name}.window", getattr(definition, "window", "any_age"), vocabulary.windows)
    return own


def _with_aliases(site: Site, vocabulary: Vocabulary, definitions: dict[str, Definition]) -> Vocabulary:
    systems = dict(vocabulary.systems)
    for uri, name in site.systems.items():
        name = next((known for known, system in systems.items() if name in system.uris), name)
        one_of(f'systems."{uri}"', name, systems)
        systems[name] = replace(systems[name], uris=(*systems[name].uris, uri))
    spellings = dict(vocabulary.unit_spellings)
    units = {unit for each in definitions.values() if isinstance(each, Quantity) for unit in (each.unit, *each.units)}
    for spelling, unit in site.units.items():
        one_of(f'units."{spelling}"', unit, units)
        if not spelling.strip():
            raise InputError("units: a result with no unit cannot be given one")
        spellings[unit] = (*spellings.get(unit, ()), spelling)
    other_drugs = (*vocabulary.other_drugs, *site.other_drugs)
    return replace(vocabulary, systems=systems, unit_spellings=spellings, other_drugs=other_drugs)


def _merged(key: str, codes: Codes, tokens: Collection[str], vocabulary: Vocabulary) -> Codes:
    merged = dict(codes)
    for token in tokens:
        system, code = split_token(key, token)
        if ":" not in system:
            one_of(f"{key} (a system is a URI, or a short name)", system, vocabulary.systems)
        merged[system] = (*merged.get(system, ()), code)
    return merged


def _with_codes(
    table: str, fact: str, definition: Definition, tokens: Collection[str], vocabulary: Vocabulary
) -> Definition:
    key = f"{table}.{fact}"
    if isinstance(definition, History):
        lists = [name for name in ("conditions", "procedures", "devices") if getattr(definition, name)]
        lists = ["procedures"] if table == "orders" else lists
        added = {name: _merged(key, getattr(definition, name), tokens, vocabulary) for name in lists or ["conditions"]}
        return replace(definition, **added)
    if isinstance(definition, Drug):
        definition = replace(definition, names=(*definition.names, *(name for name in tokens if "|" not in name)))
        tokens = [token for token in tokens if "|" in token]
    return replace(definition, codes=_merged(key, definition.codes, tokens, vocabulary))


def _with_answers(
    name: str, known: tuple[Answer, ...], added: dict[str, tuple[str, ...]], vocabulary: Vocabulary
) -> tuple[Answer, ...]:
    answers = {str(answer.value).lower(): answer for answer in known}
    diagnosed = any(answer.conditions for answer in known)
    for value, tokens in added.items():
        key = f"answers.{name}.{value}"
        one_of(f"answers.{name}", value, answers)
        answer, coded = answers[value], [token for token in tokens if "|" in token]
        answers[value] = replace(
            answer,
            codes=_merged(key, answer.codes, coded, vocabulary),
            conditions=_merged(key, answer.conditions, coded if diagnosed else [], vocabulary),
            texts=(*answer.texts, *(token for token in tokens if "|" not in token)),
        )
    return tuple(answers.values())


def _expansion(path: Path) -> list[str]:
    try:
        expansion = msgspec.json.decode(path.read_text("utf-8-sig"), type=_ValueSet).expansion
    except OSError as error:
        raise InputError(f"value_sets: {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"value_sets: {path} must be a ValueSet with an expansion ($expand): {error}") from None
    tokens = list(_flattened(expansion))
    if not tokens or expansion.total > len(tokens):
        raise InputError(f"value_sets: {path} holds {len(tokens)} of {expansion.total} codes; expand it in full")
    return tokens


def _flattened(parent: _Contains) -> Iterator[str]:
    for child in parent.contains:
        if child.system and child.code:
            yield f"{child.system}|{child.code}"
        yield from _flattened(child)
