"""The pages in Chromium, against real processes."""

import json
import re
import shutil
import subprocess

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from fhir_mapping.catalog.catalog import default_catalog
from heartcard.demo.patients import patients_now
from heartcard.pages.links import ReviewLinks
from heartcard.record.database import configured_url, open_database, review_key
from tests.hooks import VIEW, request_for, send
from tests.servers import running

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]  # fmt: skip
MARKUP = "<img src=x onerror=alert(1)>**[a](b)**"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH; .ci/run installs it"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def address():
    with running("demo") as client:
        client.get("/healthz")
        yield str(client.base_url)


@pytest.fixture
def page(browser, address):
    """Fails on a console error, a dialog, or a request to another host."""
    with browser.new_context(base_url=address) as context:
        page = context.new_page()
        page.faults = faults = []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert not faults


def check(page):
    """No serious axe finding, and nothing wider than a phone."""
    found = Axe().run(page).response["violations"]
    assert [
        (fault["id"], fault["nodes"][0]["html"]) for fault in found if fault["impact"] in ("serious", "critical")
    ] == []
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size(size)


def summary(page):
    return expect(page.locator(".screen h2").first)


def test_choosing_a_patient_and_a_moment(page):
    page.goto("/")
    summary(page).to_contain_text("25% risk of death in 1 year")
    page.get_by_role("combobox", name="Patient").select_option("hf-discharge")
    expect(page.get_by_label("Discharge", exact=True)).to_be_checked()
    page.get_by_label("Discharge", exact=True).focus()
    page.keyboard.press("ArrowUp")
    expect(page.locator("#curl")).to_contain_text("heartcard-discharge-order")
    summary(page).to_contain_text("no beta-blocker")
    page.keyboard.press("ArrowUp")
    summary(page).to_have_text("No card")
    expect(page.get_by_text("answered at discharge only")).to_be_visible()
    expect(page.get_by_label("Open the chart")).to_be_focused()
    page.get_by_role("combobox", name="Patient").select_option("tavi-risk")
    summary(page).to_contain_text("SIMULATED")
    expect(page.locator(".card .simulated")).to_be_visible()
    check(page)


def test_the_call_is_shown_and_its_curl_line_works(page):
    page.goto("/")
    for part, text in (
        ("#request", '"hook": "patient-view"'),
        ("#response", '"summary": "Heart failure, LVEF 28%: ICD referral due'),
    ):
        page.locator(f"{part} summary").click()
        expect(page.locator(f"{part} pre")).to_contain_text(text)
    if shutil.which("curl"):
        printed = subprocess.run(page.inner_text("#curl"), shell=True, capture_output=True, check=True).stdout
        assert "25% risk" in json.loads(printed)["cards"][0]["summary"]


def test_accepting_and_overriding(page):
    page.goto("/")
    page.get_by_role("button", name="Accept: Review guideline therapy").click()
    expect(page.locator(".recorded")).to_contain_text("On record: accepted. Review guideline therapy.")
    page.get_by_label("Reason to override").select_option("action-completed")
    page.get_by_role("button", name="Override").click()
    expect(page.locator(".recorded").last).to_contain_text("overridden. Recommended action was already completed.")
    check(page)
    page.get_by_role("button", name="Open the chart again").click()
    expect(page.get_by_text("you overrode this card")).to_be_visible()


@pytest.mark.parametrize(("way", "why"), [("remove", "."), ("unit", " (its unit is missing"), ("error", ".")])
def test_a_spoiled_result_gives_a_range(page, way, why):
    page.goto("/")
    page.get_by_label("Creatinine").select_option(way)
    summary(page).to_contain_text("21\N{EN DASH}40% risk")
    expect(page.locator(".card")).to_contain_text(f"not known: creatinine{why}")


def test_a_failed_prefetch_is_named_or_gets_a_refusal(page):
    page.goto("/")
    page.get_by_text("Fail a prefetch").click()
    page.get_by_label("Assessments").check()
    summary(page).to_contain_text("LVEF needed")
    page.get_by_label("Conditions").check()
    summary(page).to_contain_text("refused with status 412")
    page.get_by_role("link", name="Restore it").click()
    summary(page).to_contain_text("25% risk")


def test_a_visitors_bundle_whose_markup_stays_text(page):
    text = json.dumps([{"resource": resource} for resource in patients_now(default_catalog())["hf-high"].resources])
    bundle = f'{{"resourceType": "Bundle", "entry": {text}}}'.replace("hf-high", MARKUP)
    page.goto("/")
    page.get_by_label("Load your own Bundle").set_input_files(
        {"name": "a.json", "mimeType": "", "buffer": b"<Bundle/>"}
    )
    expect(page.get_by_role("alert")).to_contain_text("this is XML")
    assert "400" in page.faults.pop()
    page.get_by_label("Load your own Bundle").set_input_files(
        {"name": "a.json", "mimeType": "", "buffer": bundle.encode()}
    )
    expect(page.locator(".banner")).to_contain_text(MARKUP)
    summary(page).to_contain_text("25% risk")
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("link", name="Review the estimate").click()
    expect(page.locator(".source").first).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_reviewing_entering_and_reading_a_models_facts(page):
    page.goto("/?patient=hf-range")
    page.get_by_role("link", name="Review the estimate").click()
    page.get_by_label("Creatinine", exact=True).fill("124")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Implausible")
    page.get_by_label("Unit of creatinine").select_option("umol/L")
    page.get_by_role("button", name="Estimate with entered values").click()
    expect(page.locator("#model-maggic")).to_contain_text("10.2% risk of death within 1 year")
    check(page)
    page.emulate_media(media="print")
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.get_by_text("Entered", exact=True)).to_be_visible()
    page.emulate_media(media="screen")
    page.get_by_role("link", name="Model facts: MAGGIC").click()
    expect(page.get_by_role("heading", name="When not to use it")).to_be_visible()
    check(page)
    page.get_by_role("link", name="Models").click()
    check(page)


def test_serves_links_need_no_key_and_are_refused_once_expired_or_altered(page):
    with running("serve") as client:
        (card,) = send(client, request_for(patients_now(default_catalog())["hf-high"].resources), VIEW)
        link = card["links"][0]["url"]
        assert page.goto(link).ok
        expect(page.locator("#model-maggic")).to_contain_text("24.8%")
        lapsed = ReviewLinks(review_key(open_database(configured_url())), minutes=-1).url(card["uuid"])
        for url, heading in ((f"{client.base_url}{lapsed}", "has expired"), (link[:-1] + "x", "is not valid")):
            assert not page.goto(url).ok
            expect(page.get_by_role("heading")).to_contain_text(heading)
            assert "24.8" not in page.content()
        check(page)
    page.faults[:] = [fault for fault in page.faults if not re.search("status of (403|410)", str(fault))]
