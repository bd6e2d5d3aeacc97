import json

import pytest

from heartcard.cli import main
from models_onnx.package import SHIPPED, shipped_ids
from tests.hooks import client_for
from tests.pages import *


def manifest(model):
    return json.loads((SHIPPED / model / "manifest.json").read_text("utf-8"))


@pytest.mark.parametrize("model", shipped_ids())
def test_a_page_says_all_that_its_manifest_does(model):
    page, given = soup(demo().get(f"/models/{model}")), manifest(model)
    origin, text = given["provenance"], words(page)
    sentences = [given["purpose"], *given.get("limits", ()), *given.get("cautions", ()), *origin.get("citations", ())]
    sentences += [origin[key] for key in ("source", "method", "years", "checked", "notice") if key in origin]
    aucs = [result["auc"] for result in given.get("performance", ()) if "low" in result.get("auc", ())]
    sentences += ["{value:.2f} ({low:.2f} to {high:.2f})".format(**auc) for auc in aucs]
    assert not [sentence for sentence in sentences if " ".join(sentence.split()) not in text]
    listed = [heading.find_next("dl").select("dt") for heading in page.select("h2") if "Inputs" in heading.text]
    assert sum(map(len, listed)) == len(given["inputs"])
    assert bool(page.select(".simulated")) == (given["evidence"] == "simulated")


def test_serve_shows_facts_without_a_key_and_no_simulated_model():
    client = client_for()
    client.headers.pop("Authorization")
    found = {model for model in shipped_ids() if client.get(f"/models/{model}").is_success}
    assert found == {model for model in shipped_ids() if manifest(model)["evidence"] != "simulated"}
    assert len(soup(client.get("/models")).select("section")) == len(found)
    assert "There are: maggic" in words(soup(client.get("/models/nothing"), 404))


def test_the_command_lists_and_prints_models(capsys):
    assert main(["models"]) == 0
    listing = capsys.readouterr().out
    assert all(f"{model}: " in listing for model in shipped_ids())
    assert main(["models", "maggic"]) == 0
    facts = capsys.readouterr().out
    assert "Years: Not available" in facts
    assert "0.74 (interval not available)" in facts
    assert main(["models", "nothing"]) == 2
    assert "maggic" in capsys.readouterr().err
