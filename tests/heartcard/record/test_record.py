"""On SQLite, and on PostgreSQL where there is one."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, func, make_url, select, update

from heartcard.cli import main
from heartcard.record import archive, schema
from heartcard.record.database import configured_url, open_database
from heartcard.settings import QuestionSettings
from heartcard_support.errors import InputError
from tests.charts import *
from tests.hooks import *

CHART = heart_failure_chart()


@pytest.fixture
def client(database):
    with client_for(database) as client:
        yield client


def recorded(client):
    return list(archive.read_all(client.server.store.engine))


def execute(client, statement):
    with client.server.store.engine.begin() as connection:
        result = connection.exec_driver_sql(statement) if isinstance(statement, str) else connection.execute(statement)
        return result.scalar() if result.returns_rows else None


def viewing(chart=CHART, service=VIEW, **context):
    request = request_for(chart, service)
    request["context"] |= {"userId": "Practitioner/a", "encounterId": "e1"} | context
    return request


def shown(client, *arguments, **context):
    request = viewing(*arguments, **context)
    cards = send(client, request, VIEW if request["hook"] == "patient-view" else DISCHARGE)
    return cards[0]["indicator"] if cards else None


def test_the_record_holds_what_was_sent_and_only_what_is_in_scope(client):
    request = viewing()
    (card,) = send(client, request)
    assert send(client, viewing(heart_failure_chart(diagnosis=None, lvef=None))) == []
    (row,) = recorded(client)
    assert row.card | {"extension": {"heartcard.assessment": row.assessment}} == card
    assert (row.id, row.request, row.source) == (card["uuid"], request["hookInstance"], VIEW)
    assert (row.client, row.patient, row.encounter, row.user_id) == ("default", "p", "e1", "Practitioner/a")
    manifest = json.loads((Path(__file__).parents[3] / "models_onnx/packages/maggic/manifest.json").read_text())
    maggic = row.versions.models["maggic"]
    assert (maggic.version, maggic.graph_sha256) == (manifest["version"], manifest["graph_sha256"])
    opened = client.portal.call(client.server.store.open_assessment, row.id)
    assert (opened.card, len(recorded(client)[0].openings)) == (row.card, 1)
    assert client.portal.call(client.server.store.open_assessment, "none") is None


def test_a_silent_question_is_recorded_and_never_shown():
    client = client_for(questions={"heart-failure": QuestionSettings(mode="silent")})
    assert send(client, viewing()) == []
    assert [(row.silent, row.card, row.assessment["estimates"][0]["points"]) for row in recorded(client)] == [
        (True, None, 30)
    ]
    execute(client, "ALTER TABLE assessments RENAME TO elsewhere")
    assert send(client, viewing()) == []


def test_a_warning_is_given_once_per_user_and_encounter(client):
    assert [shown(client, encounterId=encounter) for encounter in ("e1", "e1", "e2", "e1", None, None)] == [
        "warning",
        "info",
        "warning",
        "info",
        "warning",
        "info",
    ]
    assert shown(client, userId="Practitioner/b") == "warning"
    assert [shown(client, CHART, DISCHARGE) for _ in range(2)] == [
        cards(CHART, DISCHARGE)["heart-failure"]["indicator"]
    ] * 2
    execute(client, update(schema.assessments).values(time=schema.assessments.c.time - 25 * 3600))
    assert [shown(client, encounterId=encounter) for encounter in ("e1", None)] == ["info", "warning"]


def test_an_overridden_card_is_quiet_until_it_changes(client):
    (card,) = send(client, viewing())
    # Feedback may come long after, in a batch.
    assert shown(client) == "info"
    assert send_feedback(client, {"card": card["uuid"]}).status_code == 200
    drifted = heart_failure_chart(creatinine=observation(CREATININE, 135, "umol/L"))
    assert [shown(client), shown(client, drifted), shown(client, encounterId="e2")] == [None] * 3
    assert recorded(client)[-1].shown == "quiet"
    assert shown(client, userId="Practitioner/b") == "warning"
    assert shown(client, CHART, DISCHARGE)
    assert shown(client) is None
    # NYHA II is 4 points less, which is another group.
    assert [shown(client, heart_failure_chart(nyha=nyha(2))), shown(client)] == ["warning", "warning"]


def test_feedback_is_kept_batched_repeated_and_in_either_spelling(client):
    (card,) = send(client, viewing())
    reason = {"reason": {"code": "action-completed", "system": "urn:x"}, "userComment": "done\x00 'here'"}
    epic = {"extension": {"com.epic.cdshooks.feedback.overrideReason.reasonDisplay": "Other"}}
    accepted = {"outcome": "accepted", "acceptedSuggestions": [{"id": card["suggestions"][0]["uuid"]}]}
    items = [{"overrideReason": reason}, {"overrideReasons": epic}, accepted]
    items = [
        item | {"card": card["uuid"].upper(), "outcomeTimestamp": f"2027-01-02T10:0{n}:00Z"}
        for n, item in enumerate(items)
    ]
    assert send_feedback(client, items[0], items[0]).json()["issue"][0]["severity"] == "information"
    assert "[1]" in send_feedback(client, items[0], {"card": "unknown"}, *items[1:]).json()["issue"][0]["diagnostics"]
    kept = recorded(client)[0].feedback
    assert [item.get("overrideReason") for item in kept] == [reason, epic, None]
    assert kept[2]["acceptedSuggestions"] == accepted["acceptedSuggestions"]
    assert shown(client) == "info"
    for bad in ({"outcome": "accepted"}, {"outcome": "ignored"}, {"outcomeTimestamp": "today"}, {"card": "\x00"}):
        assert send_feedback(client, {"card": card["uuid"]} | bad).status_code == 400


def test_no_figure_leaves_unrecorded_and_the_service_recovers(client, caplog):
    execute(client, "ALTER TABLE assessments RENAME TO elsewhere")
    (card,) = send(client, viewing())
    assert is_unavailable(card)
    assert "could not be recorded" in card["summary"]
    assert send(client, viewing(heart_failure_chart(diagnosis=None, lvef=None))) == []
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    assert send_feedback(client, {"card": card["uuid"]}).status_code == 503
    assert "Practitioner" not in caplog.text
    execute(client, "ALTER TABLE elsewhere RENAME TO assessments")
    assert (client.get("/readyz").status_code, shown(client), len(recorded(client))) == (200, "warning", 1)


def test_a_stuck_database_holds_up_no_call_and_uses_up_no_warning(database):
    stuck = Event()
    with client_for(database, deadline_seconds=0.5) as client:
        event.listen(client.server.store.engine, "commit", lambda connection: stuck.wait(30))
        assert is_unavailable(send(client, viewing())[0])
        assert send(client, viewing(heart_failure_chart(diagnosis=None, lvef=None))) == []
        stuck.set()
        assert client.get("/readyz").status_code == 200
        assert {row.shown for row in recorded(client)} <= {"withheld"}
        assert shown(client) == "warning"


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_dropped_connection_costs_no_card(client, database):
    assert shown(client) == "warning"
    others = f"application_name = '{database.query['application_name']}' AND pid != pg_backend_pid()"
    assert execute(client, f"SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity WHERE {others}")
    assert not is_unavailable(send(client, viewing())[0])


def test_the_migrations_give_the_schema_and_a_newer_one_is_left_alone(database):
    engine = open_database(database)
    with engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer Heartcard"):
        open_database(database)


def test_calls_at_the_same_time_are_all_recorded(client, monkeypatch):
    monkeypatch.setattr(archive, "_STEP", 7)
    with ThreadPoolExecutor(8) as pool:
        received = list(pool.map(lambda request: send(client, request)[0], [viewing()] * 24))
    assert sorted(row.id for row in recorded(client)) == sorted(card["uuid"] for card in received)
    assert [card["indicator"] for card in received].count("warning") == 1


def test_an_estimate_is_reproduced_from_the_record(client, capsys):
    above = observation(CREATININE, valueQuantity=amount(200, "umol/L", comparator=">"))
    (card,) = send(client, viewing(heart_failure_chart(creatinine=above)))
    # MAGGIC gives 120 umol/L 2 points, 170 to 209 5, and 250 or more 8.
    assert [estimates(card)["maggic"][end] for end in ("points_low", "points_high")] == [33, 36]
    assert main(["record", "reproduce", card["uuid"]]) == 0
    assert "maggic: as recorded" in capsys.readouterr().out
    rows = schema.assessments
    execute(
        client, update(rows).values(assessment=func.replace(rows.c.assessment, '"points_low":33', '"points_low":3'))
    )
    assert main(["record", "reproduce", card["uuid"]]) == 1
    execute(client, update(rows).values(versions=func.replace(rows.c.versions, 'sha256":"', 'sha256":"0')))
    assert main(["record", "reproduce", card["uuid"]]) == 2


def test_export_erasure_and_retention(client, database, tmp_path):
    for patient_id in ("to-be-erased", "old", "recent"):
        chart = json.loads(
            json.dumps(CHART).replace('"p"', f'"{patient_id}"').replace("Patient/p", f"Patient/{patient_id}")
        )
        (card,) = send(client, viewing(chart))
        send_feedback(client, {"card": card["uuid"], "overrideReason": {"userComment": f"about {patient_id}"}})
    rows = schema.assessments
    execute(client, update(rows).where(rows.c.patient == "old").values(time=time.time() - 31 * 86400))

    def exported(name, *options):
        assert main(["record", "export", "--out", str(tmp_path / name), *options]) == 0
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
        return [json.loads(line)["patient"] for line in (tmp_path / name).read_text().splitlines()]

    assert exported("all") == ["old", "to-be-erased", "recent"]
    assert exported("since", "--since", ago(2)[:10]) == ["to-be-erased", "recent"]
    assert exported("until", "--until", ago(2)) == exported("one", "--patient", "Patient/old") == ["old"]
    assert main(["record", "export", "--out", str(tmp_path / "all")]) == 2
    assert [main(["record", "export", "--out", str(out)]) for out in (tmp_path, tmp_path / "no" / "folder")] == [2, 2]
    (tmp_path / "empty").touch(0o644)
    assert exported("empty", "--patient", "old") == ["old"]

    assert [main(["record", "erase", "--patient", "to-be-erased"]) for _ in range(2)] == [0, 1]
    for path in tmp_path.glob("record.db*"):
        assert b"to-be-erased" not in path.read_bytes()
        assert path.stat().st_mode & 0o777 == 0o600
    with client_for(database, retention_days=30) as restarted:
        assert restarted.get("/readyz").status_code == 200
    assert exported("left") == ["recent"]
    assert execute(client, select(func.count()).select_from(schema.feedback)) == 1


@pytest.mark.parametrize(
    "url",
    [
        "record.db",
        "sqlite://",
        "sqlite:///:memory:",
        "mysql://u:hunter2@h/d",
        "postgresql://u:hunter2@/d?host={folder}&password=hunter2",
        "sqlite:///{folder}",
    ],
)
def test_a_database_that_cannot_be_used_stops_the_start(url, monkeypatch, tmp_path):
    monkeypatch.setenv("HEARTCARD_DATABASE_URL", url.format(folder=tmp_path))
    with pytest.raises(InputError, match="HEARTCARD_DATABASE_URL") as raised:
        open_database(configured_url())
    assert "hunter2" not in str(raised.value)


def test_commands_do_not_make_a_record_where_there_is_none(tmp_path):
    assert main(["record", "erase", "--patient", "p"]) == 2
    assert not list(tmp_path.iterdir())


def test_a_database_file_that_is_deleted_stops_the_figures(tmp_path):
    with client_for(make_url(f"sqlite:///{tmp_path}/record.db")) as client:
        assert "25% risk" in cards(CHART, client=client)["heart-failure"]["summary"]
        (tmp_path / "record.db").unlink()
        assert estimates(cards(CHART, client=client)["heart-failure"])["maggic"]["reasons"] == [{"code": "unavailable"}]
        assert client.get("/readyz").status_code == 503
