"""The pictures of a study's worst frames, and its pages in a real browser."""

import base64
import io
import json
import re
import shutil
import sys
from dataclasses import replace
from urllib.parse import parse_qs

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from dcae_core.data.source import ALL
from dcae_platform.api import Finished
from dcae_platform.model import load
from dcae_platform.report import gallery, table
from dcae_platform.report.canvas import Plot
from dcae_platform.report.html import report_page
from dcae_platform.report.pictures import coloured_depth, ranges_m
from dcae_platform.report.summary import summarise
from dcae_platform.run import worst_frames
from dcae_platform.run.runner import run_study
from dcae_platform.tracking import store
from dcae_platform.tracking.pages import run_pages
from dcae_storage.scenes import Streets, write_streets
from studies import BASE, planned, tabled, trained
from support import run

ODD = "</select><b>thin"
VARIANTS = {"plain": {}, ODD: {"evaluation.kept_share": 0.3}}
BLIND = BASE.changed({"method.guidance.weight": 0})
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_PLOTS = dict.fromkeys(("intervals", "regions"), Plot(b"", b""))
A4_PX = 703  # Inside the page's margins


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures") / "streets"
    write_streets(root, Streets(train_drives=1, train_frames=1, val_drives=7, val_frames=1, shrink=4))
    return root


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    """Of methods that read no image."""
    return trained(planned(data, tmp_path_factory.mktemp("pictured"), VARIANTS, base=BLIND, seeds=2))


@pytest.fixture(scope="module")
def results(study):
    return run_study(study)


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)), float)


def first_seeds(results):
    return [cell for cell in results.plan.trials if cell.seed == 0]


def test_the_worst_frames_are_pictured_by_the_first_seeds_own_model(study, results):
    scores = [results.by_trial[cell.trial_id].frame_scores for cell in first_seeds(results)]
    order = np.argsort(-np.prod([[each.scores.rmse_mm for each in row] for row in scores], axis=0)).tolist()
    shown = gallery.gallery(results, summarise(results))
    indices = list(dict.fromkeys([*order[:2], 0]))
    assert [(frame.name, frame.rank) for frame in shown.frames] == [
        (scores[0][at].frame, 1 + order.index(at)) for at in indices
    ]
    drawn = {path.parents[1].name for path in results.out.glob("trials/*/pictures/*") if path.is_dir()}
    assert drawn == {cell.trial_id for cell in results.plan.cells if cell.seed == 0 and cell.shown}

    at = next(index for index in indices if index)
    given, _, predictions, _ = shown.frames[indices.index(at)].groups
    frames = study.data.validation(BLIND.with_budget("smoke"), build_cache=False, image="rgb")
    model = load(results.out / results.checkpoint(first_seeds(results)[0]))
    for picture, expected in (
        (given[0], lambda at: frames.image(at, ALL, ALL)),
        (
            predictions[0],
            lambda at: coloured_depth(
                model(frames.sparse_m(at, ALL, ALL), dense=True), ranges_m(indoor=False)[0]
            ),
        ),
    ):
        distances = [np.abs(pixels(picture.content) - expected(each)).mean() for each in range(len(frames))]
        assert np.argmin(distances) == at and min(distances) < 8


def test_the_page_keeps_the_worst_frames_that_fit(results, monkeypatch):
    def frames_within(limit):
        monkeypatch.setattr(gallery, "MOST_BYTES", limit)
        page = report_page(results, summarise(results), NO_PLOTS)
        size = sum(len(base64.b64decode(each)) for each in re.findall(r'image/jpeg;base64,([^"]*)', page))
        assert size <= limit
        return size, page

    whole, _ = frames_within(10**9)
    size, page = frames_within(whole - 1)
    assert size < 0.8 * whole and "worst of 7" in page and "no pictures of this frame" not in page
    assert "no pictures of this frame for ip-basic" in frames_within(whole // 4)[1]


def test_the_page_is_rebuilt_without_pytorch(results):
    page = (path := results.folder / "report.html").read_bytes()
    program = "import sys; sys.modules['torch'] = None; from dcae_platform.cli import main; main()"
    path.unlink()
    run(sys.executable, "-c", program, "report", "--out", results.out)
    assert path.read_bytes() == page


def test_frames_without_images_and_a_lost_model_cost_only_their_pictures(data, tmp_path, capsys):
    copy = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("manifest.parquet"))
    for image in sorted(copy.glob("raw/**/*.png"))[1:]:
        image.unlink()
    study = planned(copy, tmp_path / "out", {"plain": {}}, base=BLIND)
    results = tabled(study)
    study.folder(results.plan.trials[0].trial_id).model.unlink()
    worst_frames.draw_worst_frames(study, results)
    assert "could not be drawn for 1 of the rows" in capsys.readouterr().err
    worst = gallery.gallery(results, summarise(results)).frames[0]
    assert worst.rank == 1 and [picture.kind for picture in worst.groups[0]] == ["input", "truth"]


def test_mlflows_link_names_a_view_of_the_trials(results):
    [key] = parse_qs(run_pages(results.out)["own"].partition("?")[2])["viewStateShareKey"]
    client = store.connect(results.out)
    experiment = client.get_experiment_by_name("own")
    view = json.loads(experiment.tags[f"mlflow.sharedViewState.{key}"])
    runs = client.search_runs([experiment.experiment_id], view["searchFilter"], order_by=[view["orderByKey"]])
    assert {each.info.run_id for each in runs} == {results.run_ids[c.trial_id] for c in results.plan.trials}
    for kind, name in (column.replace("`", "").split(".") for column in view["selectedColumns"]):
        assert name in getattr(runs[0].data, kind)


@pytest.fixture(scope="module")
def page():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser.new_page(viewport={"width": 900, "height": 900}, offline=True)
        browser.close()


def test_a_reader_compares_two_rows_on_a_frame_in_a_notebook(results, page):
    def captions():
        return [text.partition(":")[0] for text in view.locator("figure:visible").all_inner_texts()]

    def sources():
        return view.locator("figure:visible img").evaluate_all("all => all.map(each => each.src)")

    page.set_content(Finished(results)._repr_html_())
    view = page.frame_locator("iframe")
    view.locator("figure:visible").first.wait_for()
    assert [text.strip() for text in captions()] == [
        *("A B camera", "A input", "B input", "A B truth"),
        *(
            f"{side} {kind} of {name}, seed 0"
            for kind in ("latent", "prediction", "error")
            for side, name in (("A", "plain"), ("B", ODD))
        ),
    ]
    view.locator("#a").select_option(label="ip-basic")
    view.locator("#b").select_option(label="plain, seed 0")
    errors = view.locator("figure:visible", has_text="error of")
    assert errors.filter(has_text="ip-basic").bounding_box()["x"] < errors.first.bounding_box()["x"]
    assert errors.count() == 2 and "A B input" in map(str.strip, captions())

    worst = sources()
    view.locator("#frame").select_option(index=1)
    assert len(sources()) == len(worst) and not {*sources()} & {*worst}
    view.locator("#size").select_option("twice")
    assert errors.first.locator("img").bounding_box()["width"] == 2 * 304


@pytest.mark.parametrize(("media", "width"), [("screen", 900), ("print", A4_PX)])
def test_no_table_is_cut_off(results, page, monkeypatch, media, width):
    row = {"variant": "W" * 60, **{f"score {at}": "12,345 ± 6,789" for at in range(12)}}
    row |= {"against IP-Basic": "worse", "state": "same within ±10%", "flags": "a/long/path" * 20}
    wide = table.TextTable.of("Wide", {"": [row]}, "")
    monkeypatch.setattr(table, "breakdown", lambda *_: replace(wide, best=frozenset({(0, 0)})))
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})
    for text in (
        (results.out / "index.html").read_text(),
        report_page(results, summarise(results), NO_PLOTS),
    ):
        page.set_content(text)
        edges = page.locator("table, img").evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().right)"
        )
        assert 0 < max(edges) <= width
    cells = page.locator(".best", has_text=row["variant"]).locator("td")
    assert [each for each in cells.all_inner_texts() if "±" in each or each == "worse"] == [*row.values()][
        1:-1
    ]
    lines = """all => all.map(cell => {
        const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length
    })"""
    assert set(cells.and_(page.locator(".number")).evaluate_all(lines)) == {1}
    assert cells.and_(page.locator(".worse")).count() == 1
