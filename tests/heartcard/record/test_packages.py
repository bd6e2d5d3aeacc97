"""The model packages that the record keeps."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest
from sqlalchemy import event, func, select, update

from heartcard.cli import main
from heartcard.record.database import open_database
from heartcard.record.packages import keep_packages
from heartcard.record.schema import model_packages
from heartcard.settings import QuestionSettings, load_setup
from models_onnx.package import SHIPPED, load_package
from tests.charts import heart_failure_chart
from tests.hooks import client_for, request_for, send
from tests.pages import soup, words

pytestmark = pytest.mark.slow


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text("utf-8"))
    (folder / "manifest.json").write_text(json.dumps(manifest | changes), "utf-8")


def replace_the_graph(folder):
    shutil.copytree(Path(__file__).with_name("first_release") / "local-death", folder, dirs_exist_ok=True)
    edit_manifest(folder, id="own")


def replace_the_groups(folder):
    edit_manifest(folder, groups={"names": ["low", "high"], "edges": [50], "basis": "display-bands"})


@pytest.fixture
def package(tmp_path):
    """A site's own copy of MAGGIC, which site.toml beside it lists."""
    shutil.copytree(SHIPPED / "maggic", tmp_path / "own")
    edit_manifest(tmp_path / "own", id="own")
    (tmp_path / "site.toml").write_text('questions.heart-failure.models = ["own"]')
    return tmp_path / "own"


def serving(database, package):
    return client_for(database, questions={"heart-failure": QuestionSettings(models=(str(package),))})


def card_from(client):
    (card,) = send(client, request_for(heart_failure_chart(), client=client))
    return card


@pytest.mark.parametrize("change", [replace_the_graph, replace_the_groups])
def test_an_estimate_outlives_its_package(database, package, change, capsys):
    card = card_from(serving(database, package))
    change(package)
    restarted, link = serving(database, package), card["links"][0]["url"]
    later = card_from(restarted)
    for key in (card["uuid"], later["uuid"]):
        assert main(["record", "reproduce", key, "--config", str(package.with_name("site.toml"))]) == 0
    assert capsys.readouterr().out.count("own: as recorded") == 2
    panel = words(soup(restarted.get(link)).find(id="model-own"))
    assert ("30 points, high" in panel, "has been replaced" in panel, "Model facts" in panel) == (True, True, False)
    # MAGGIC gives NYHA III 6 points and NYHA II 2.
    assert "26 points, intermediate" in words(soup(restarted.post(link, data={"nyha": "2"})))
    assert "has been replaced" not in words(soup(restarted.get(later["links"][0]["url"])))


def test_a_kept_package_still_has_its_questions_limits(database, package):
    link = card_from(serving(database, package))["links"][0]["url"]
    panel = words(soup(client_for(database).post(link, data={"lvef": "38"})).find(id="model-own"))
    assert "only for patients with an LVEF of 35% or less" in panel


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ({"manifest": func.replace(model_packages.c.manifest, "MAGGIC", "OTHER")}, "manifest has been altered"),
        ({"graph": (SHIPPED / "atlas/model.onnx").read_bytes()}, "not the graph that the manifest describes"),
    ],
    ids=["manifest", "graph"],
)
def test_a_damaged_copy_is_never_run(database, package, damage, fault, capsys):
    card = card_from(serving(database, package))
    client = client_for(database)
    with client.server.store.engine.begin() as connection:
        connection.execute(update(model_packages).where(model_packages.c.model == "own").values(damage))
    assert main(["record", "reproduce", card["uuid"]]) == 2
    assert fault in capsys.readouterr().err
    page = soup(client.get(card["links"][0]["url"]))
    assert ("is not drawn here" in words(page), page.select("section.panel")) == (True, [])


def test_replicas_that_start_together_keep_each_package_once_and_whole(database, tmp_path):
    assessor = load_setup(None, replicas=True).assessor
    engines = [open_database(database) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda engine: keep_packages(engine, assessor), engines))
    with engines[0].connect() as connection:
        rows = connection.execute(select(model_packages)).all()
    in_use = [model.manifest for configured in assessor.questions.values() for model in configured.models]
    assert sorted(row.model for row in rows) == sorted(manifest.id for manifest in in_use)
    for row in rows:
        assert row.graph == (SHIPPED / row.model / "model.onnx").read_bytes()
        assert row.sha256 == sha256(row.manifest.encode()).hexdigest()
        (tmp_path / "manifest.json").write_text(row.manifest, "utf-8")
        (tmp_path / "model.onnx").write_bytes(row.graph)
        assert load_package(tmp_path).manifest in in_use


def test_a_hook_call_does_not_touch_the_packages(database):
    client, statements = client_for(database), []
    event.listen(client.server.store.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    card_from(client)
    assert statements
    assert not [statement for statement in statements if "model_packages" in statement]
