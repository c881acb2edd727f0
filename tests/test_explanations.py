"""Explanations add up to the prediction, point at a known signal, and keep users' text as text."""

import json
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from browser import needs_chromium, quiet_page
from helpers import config_for, numbers, of_class, portable_table, save_table
from sklearn.metrics import roc_auc_score

import survbind
from survbind.attribution.contributions import contributions, reference_curves
from survbind.attribution.network import Tracer
from survbind.data.bags import Bags
from survbind.data.batches import Batches
from survbind.errors import InputError
from survbind.io.features import write_features
from survbind.study.explaining import explain, file_name
from survbind.study.opening import OpenRun
from survbind.survival.grid import interval_of

PATIENTS, TILES, MARKED, WIDTH = 400, 20, 3, 10
SCRIPT = "<script>document.title='x'</script>"


def write_cohort(folder, signal):
    """Survival depends on three tiles of the slide alone: on their shift, or on its size."""
    random = np.random.default_rng(0)
    level = random.standard_normal(PATIENTS)
    shift = 6 * level if signal == "linear" else random.choice([-1, 1], PATIENTS) * (6 + 2 * level)
    marked = np.array([random.permutation(TILES) < MARKED for _ in range(PATIENTS)])
    coords = 512 * np.column_stack(np.divmod(np.arange(TILES), 4)) + 1000
    for row in range(PATIENTS):
        slide = random.standard_normal((TILES, WIDTH))
        slide[marked[row], 0] += shift[row]
        write_features(folder / f"slide{row}.h5", slide, coords)
        np.save(folder / f"scan{row}.npy", random.standard_normal((4, WIDTH)))
    death, end = random.exponential(900 / np.exp(1.5 * level)), random.uniform(0, 5000, PATIENTS)
    table = {
        "patient_id": [f"{row:03d}" for row in range(PATIENTS)],
        "time": np.minimum(death, end),
        "event": (death < end).astype(int),
        "slide": [f"slide{row}.h5" for row in range(PATIENTS)],
        "scan": [f"scan{row}.npy" if row % 3 else "" for row in range(PATIENTS)],
        "age": random.integers(40, 90, PATIENTS),
        "sex": random.choice(["f", "m"], PATIENTS),
        "stage": random.choice(["I", "II"], PATIENTS),
        "split": ["train" if row % 4 else "test" for row in range(PATIENTS)],
    }
    return save_table(pd.DataFrame(table), folder / "patients.csv"), level, marked


def opened(run):
    run = OpenRun.of("explain", [f"--run={run.directory}"], ())
    return run.trained.folds[0].model, run.load_data().patients


def total(parts):
    return parts.linear.sum() + parts.network.sum() + parts.words.sum()


def log_hazard_ratio(model, patients):
    """From the predicted curves alone: the mean over the intervals that the network has."""
    curves, edges = model.predict(patients).curves, model.readout.edges
    ratio = np.log(curves.rates / reference_curves(model).rates)
    return pd.DataFrame(ratio.T).groupby(interval_of(edges, curves.edges[1:])).mean().mean()


def weights(folder, patient, kind="items"):
    return pd.read_csv(folder / "weights" / f"{file_name(patient)}.{kind}.csv")


def page(folder, patient):
    return (folder / "pages" / f"{file_name(patient)}.html").read_text("utf-8")


def summary(folder):
    return pd.read_csv(folder / "explanations.csv", dtype={"patient_id": str, "fold": str})


@pytest.fixture(scope="module", params=["linear", "focal"])
def known(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    table, level, marked = write_cohort(folder, request.param)
    config = config_for(table, epochs=12)
    run = survbind.fit(config, out=folder / "run", overrides={"data.split": "split"})
    model, patients = opened(run)
    assert request.param == "linear" or model.readout.blend.weights[1] > 0.3
    tested = np.arange(0, PATIENTS, 4)
    patients = patients.take(tested)
    return run, model, patients, contributions([model], patients), level[tested], marked[tested]


def test_contributions_sum_to_the_log_hazard_and_give_the_shares(known):
    run, model, patients, parts, _, _ = known
    totals = pd.DataFrame([{name: total(own) for name, own in each.items()} for each in parts])
    np.testing.assert_allclose(totals.sum(axis=1), log_hazard_ratio(model, patients), atol=1e-4)
    for name, size in totals.abs().fillna(0).items():
        share = size / totals.abs().sum(axis=1)
        np.testing.assert_allclose(share, run.predictions[f"attention_{name}"], atol=1e-4)


def test_explanations_point_at_the_modality_and_tiles_that_hold_the_signal(known):
    run, _, _, parts, level, marked = known
    shares = run.predictions.filter(like="attention_").mean()
    assert shares.attention_slide > 0.7
    spread = pd.DataFrame(
        [{name: total(own) for name, own in each.items()} for each in parts]
    ).std()
    assert spread.slide > 5 * max(spread.scan, spread.clinical)
    assert np.corrcoef([total(own["slide"]) for own in parts], level)[0, 1] > 0.8
    tiles, ill = (
        np.array([own["slide"].linear + own["slide"].network for own in parts]),
        level > 0.7,
    )
    assert roc_auc_score(marked[ill].ravel(), tiles[ill].ravel()) > 0.95


def test_removing_the_top_tiles_lowers_the_hazard_and_removing_others_does_not(known):
    _, model, patients, parts, level, _ = known
    slides = patients.bags["slide"].pack().vectors.view(-1, TILES, WIDTH).numpy()
    order = np.argsort([own["slide"].linear + own["slide"].network for own in parts], axis=1)

    def change(kept):
        bags = Bags.gather([slide[own] for slide, own in zip(slides, kept, strict=True)], WIDTH)
        inputs = patients.inputs | {"slide": replace(patients.inputs["slide"], values=bags)}
        after = log_hazard_ratio(model, replace(patients, inputs=inputs))
        return (after - log_hazard_ratio(model, patients))[level > 0.7].mean()

    assert change(order[:, :-MARKED]) < -1
    assert change(np.delete(order, [8, 9, 10], axis=1)) > -0.1


def test_the_networks_effects_are_shapley_values_and_its_gradients_complete(known):
    _, model, patients, *_ = known
    patients = patients.take(np.arange(6))
    names, level = list(model.layout), model.readout.level.mean().item()

    def output(kept):
        some = patients
        for name in set(names) - set(kept):
            some = some.without(name)
        hazards = model(next(iter(Batches(some)))).hazards.mean((1, 2)).detach()
        return torch.where(torch.from_numpy(some.presence.any(axis=1)), hazards, level)

    expected = torch.zeros(6, 3)
    for order in permutations(names):
        for at, name in enumerate(order):
            expected[:, names.index(name)] += (output(order[: at + 1]) - output(order[:at])) / 6
    tracer = Tracer(model, next(iter(Batches(patients))))
    torch.testing.assert_close(tracer.effects, expected, atol=1e-5, rtol=0)

    flat = next(iter(Batches(patients)))
    means = torch.from_numpy(patients.bags["slide"].means)
    flat.inputs["slide"].vectors = means.repeat_interleave(TILES, dim=0)
    moved = (tracer.effects - Tracer(model, flat).effects)[:, names.index("slide")]
    summed = [traced.gradients.sum() for _, traced in tracer.trace("slide")]
    np.testing.assert_allclose(summed, moved, atol=0.03 * moved.abs().max().item())


def test_the_files_place_the_marked_tiles(known):
    run, _, _, _, level, marked = known
    worst = level.argmax()
    patient = f"{4 * worst:03d}"
    folder = explain([f"--run={run.directory}", f"--patients=[{patient},007]", "--out=why"])
    assert list(summary(folder).patient_id) == [patient, "007"]
    tiles = weights(folder, patient).query("modality == 'slide'")
    top = tiles.nlargest(MARKED, "contribution")
    assert set((top.x - 1000) / 128 + (top.y - 1000) / 512) == set(np.flatnonzero(marked[worst]))
    assert tiles.attention.sum() == pytest.approx(1)
    assert "contribution of each tile" in page(folder, patient)
    assert "was in training" in page(folder, "007") and "was in training" not in page(
        folder, patient
    )


def test_after_crossval_a_patient_gets_the_fold_that_never_saw_them(crossval_run):
    expected = crossval_run.predictions.groupby("fold").head(2)
    folder = survbind.explain(crossval_run.directory, out="why", patients=list(expected.patient_id))
    found = summary(folder)
    assert list(found.fold) == list(expected.fold)
    pd.testing.assert_frame_equal(numbers(found), numbers(expected), atol=1e-4)
    for row in found.itertuples():
        sizes = weights(folder, row.patient_id).groupby("modality").contribution.sum().abs()
        for name, size in sizes.items():
            assert size / sizes.sum() == pytest.approx(getattr(row, f"attention_{name}"), abs=1e-4)


def test_sections_words_and_columns_are_those_of_the_patient(cohort, fit_run):
    table = portable_table(cohort).query("report != '' and stage != ''").iloc[0]
    folder = survbind.explain(fit_run.directory, out="why", patients=[table.patient_id])
    items, report = weights(folder, table.patient_id), Path(table.report).read_text()
    assert "".join("".join(items.query("modality == 'report'").text).split()) == "".join(
        report.split()
    )
    columns = items.query("modality == 'clinical'").set_index("item")
    assert dict(columns.text.dropna()) == dict(table[["age", "sex", "stage"]])

    model, patients = opened(fit_run)
    words = weights(folder, table.patient_id, "words").query("modality == 'report'")
    terms = model.averaged_linear().terms
    term = next(t for t in terms if t.modality == "report" and hasattr(t, "rarity"))
    features = term.features(patients.take(np.array([table.name])).inputs["report"])[0]
    each = model.readout.blend.weights[0] * (features - term.centre) * term.weights[:, 0]
    np.testing.assert_allclose(np.sort(words.contribution), np.sort(each[features > 0]))
    assert all(str(word) in report.lower() for word in words.word)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, cohort, crossval_run):
    """New patients, with ids and cells that a browser or a spreadsheet would run."""
    folder = tmp_path_factory.mktemp("awkward")
    ids = [SCRIPT, "=1+1", "../a", "../A", "ü" * 300]
    table = portable_table(cohort)[:5].assign(patient_id=ids, notes=f"={SCRIPT} $x$", sex=SCRIPT)
    table = save_table(table.drop(columns=["time", "event"]), folder / "new.csv")
    allowed = {"data.allow_missing": ["sex"]}
    predicted = survbind.predict(crossval_run, table, folder / "predicted", allowed).predictions
    return survbind.explain(crossval_run, table, folder / "why", allowed), ids, predicted


def test_any_id_gets_its_own_files_and_text_stays_text(awkward):
    folder, ids, predicted = awkward
    found = summary(folder)
    assert len({name.lower() for name in found.page}) == len(list(folder.glob("pages/*.html"))) == 5
    np.testing.assert_allclose(numbers(found), numbers(predicted), atol=1e-4)
    assert found.patient_id[1] == "'=1+1"
    assert weights(folder, ids[1]).query("modality == 'notes'").text.iloc[0].startswith("'=<")
    assert "<script" not in page(folder, SCRIPT)


@needs_chromium
def test_in_a_browser_the_page_is_quiet_and_fits(awkward):
    with quiet_page(awkward[0] / summary(awkward[0]).page[0]) as shown:
        assert shown.title() == shown.inner_text("h1") == f"Patient {SCRIPT}"
        assert SCRIPT in shown.locator("td.quoted").all_inner_texts()


def test_a_rival_is_explained_by_withholding(cohort):
    config = config_for(cohort.table) | {"model": of_class("models.MMD")}
    run = survbind.fit(config, out="run")
    patient = portable_table(cohort).query("slide != ''").patient_id.iloc[0]
    found = summary(survbind.explain("run", patients=[patient]))
    without = survbind.predict(run.directory, overrides={"data.use": ["scan", "clinical"]})
    expected = numbers(without.predictions).risk[patient]
    assert found.risk_without_slide.item() == pytest.approx(expected, rel=1e-5)


def test_mistakes_are_refused_and_nothing_is_lost(fit_run):
    run = [f"--run={fit_run.directory}", "--patients=P00001"]
    Path("mine/pages").mkdir(parents=True)
    for argument, message in {
        "--patients=[P0001]": "Did you mean 'P00",
        "--patients=[a,[b]": "not a list of ids",
        f"--out={fit_run.directory}": "holds the model itself",
        f"--out={fit_run.directory}/model/why": "holds the model itself",
        "--out=mine": "would be replaced",
    }.items():
        with pytest.raises(InputError, match=message):
            explain([*run, argument, "--overwrite"])

    folder = explain([*run, "--out=why"])
    with pytest.raises(InputError, match="finished run"):
        explain([*run, "--out=why"])
    explain([*run, "--out=why", "--patients=P00002", "--overwrite"])
    assert [file.stem for file in (folder / "pages").iterdir()] == [file_name("P00002")]
    assert json.loads((folder / "run.json").read_text())["patients"] == 1
