import csv
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest

from wvprompt.study import running
from wvprompt.study.findings import findings
from wvprompt.study.plan import SCALES, Images, experiments
from wvprompt.study.report import write_report
from wvprompt.study.result import Answers, Result
from wvprompt.study.tables import NO_WARM_UP, renumbered, tabulate

TINY = replace(
    SCALES["default"],
    settings={"canvas": 32, "epochs": 2, "beta": 1, "warmup_steps": 20},
    datasets=["digits"],
    mappings=["flm"],
    poisoning_rates=[0.01, 0.1],
    images=Images(train=96, test=32, tuning=16),
)


class Stopped(Exception):
    pass


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study that is stopped in the middle of its second prompt, and run again."""
    folder, steps = tmp_path_factory.mktemp("study"), []

    def stop(update):
        if update.stage == "training" and update.overall > 0 and update.done == 2:
            raise Stopped

    with pytest.raises(Stopped):
        running.run_study(experiments(TINY), folder, stop)
    results = running.run_study(experiments(TINY), folder, steps.append)
    return tabulate(experiments(TINY), results), [u.done for u in steps if u.stage == "training"]


def test_a_stopped_study_resumes_from_its_checkpoint(study):
    assert study[1] == [2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6]


def test_every_experiment_of_the_paper_has_its_rows(study):
    tables, _ = study
    assert {name: len(rows) for name, rows in tables.items()} == {
        "scenarios": 6,
        "renumbering": 6,
        "harmlessness": 1,
        "fine_tuning": 22,
        "pruning": 20,
        "samples": 6,
        "poisoning": 2,
    }
    exact = next(row for row in tables["scenarios"] if row["scenario"] == "unauthorised")
    assert exact["paper_t_test"] == 1


def test_the_report_stands_alone_and_keeps_a_datasets_name_as_text(study, tmp_path):
    name = "=<script>$x^{$"
    tables = {key: [row | {"dataset": name} for row in rows] for key, rows in study[0].items()}
    page = write_report(tables, experiments(TINY)[0].marked, tmp_path).read_text()
    assert "<script>" not in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 4
    with (tmp_path / "scenarios.csv").open() as file:
        assert {row["dataset"] for row in csv.DictReader(file)} == {f"'{name}"}


def test_the_two_pirates_start_alike_and_part_ways(study):
    rows = study[0]["fine_tuning"]
    warm, cold = (
        [(row["dacc"], row["wsr"]) for row in rows if row["way"] == way]
        for way in ("fine-tuning", NO_WARM_UP)
    )
    assert warm[0] == cold[0] and warm[1:] != cold[1:]
    assert rows[-1]["share"] == pytest.approx(10 * 16 / (2 * 96))


def test_two_runs_at_once_share_the_trials(tmp_path, monkeypatch):
    planned, ran, both_busy = experiments(replace(TINY, poisoning_rates=[])), [], Barrier(2)

    def run_trial(trial, dataset, checkpoint, progress):
        ran.append(trial.key)
        both_busy.wait(60)
        checkpoint.touch()
        return Result(classes=2, target=1, trained=Answers(dacc=1, clean=[0], triggered=[1]))

    monkeypatch.setattr(running, "_run_trial", run_trial)
    monkeypatch.setattr(running, "open_dataset", lambda source, progress: None)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(running.run_study, [planned] * 2, [tmp_path] * 2)
    assert first == second and sorted(ran) == sorted(first) and len(ran) == 2


def test_renumbering_the_classes_can_turn_the_papers_verdict():
    # Half of the answers fall on each side of the target, so their differences cancel.
    owner = Result(classes=3, target=1, trained=Answers(dacc=1, clean=[], triggered=[1] * 100))
    found = renumbered(owner, Answers(dacc=1, clean=[], triggered=[0, 2] * 50), 100)
    assert found["as_numbered"] == found["highest"] == 1 and found["lowest"] < 1e-19
    assert found["called_pirated"] == pytest.approx(1 / 3, abs=0.1)


def test_the_default_scale_is_four_prompts_and_a_pirate_with_a_hundredth_of_the_training():
    planned = experiments(SCALES["default"])
    trials = {t.key: t.recipe for each in planned for t in (each.clean, each.marked, *each.sweep)}
    assert [(r.trigger, r.beta, r.poisoning_rate) for r in trials.values()] == [
        ("none", 1, 0.1),
        ("public", 1, 0.1),
        ("public", 1, 0.01),
        ("public", 0.1, 0.1),
    ]
    marked = planned[0].marked
    assert 10 * marked.images.tuning / (marked.recipe.epochs * marked.images.train) == 0.01


def test_the_paper_scale_is_the_full_study():
    planned = experiments(SCALES["paper"])
    assert len(planned) == 27
    assert all(experiment.marked.recipe.first_classes for experiment in planned)
    assert {c.marked.recipe.backbone for c in planned if c.sweep} == {
        "resnetv2_50x1_bit.goog_in21k"
    }


@pytest.mark.parametrize(("rivals", "expected"), [([], []), ([-0.1], [1]), ([-0.1, 0.1], [0])])
def test_flm_is_the_best_mapping_only_against_others(study, rivals, expected):
    tables, _ = study
    (flm,) = tables["harmlessness"]
    others = [flm | {"mapping": f"m{gap}", "dacc": flm["dacc"] + gap} for gap in rivals]
    found = findings(tables | {"harmlessness": [flm, *others]})
    assert [row["held"] for row in found if row["claim"].startswith("FLM")] == expected


@pytest.mark.parametrize("backbone", ["rn18", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"])
def test_the_study_keeps_the_papers_frame_and_schedule_on_any_backbone(backbone):
    for experiment in experiments(replace(SCALES["default"], backbones=[backbone])):
        recipe = experiment.marked.recipe
        assert (recipe.form, recipe.canvas, recipe.geometry.frame) == ("frame", 96, 13)
        assert (recipe.learning_rate, recipe.batch_size, recipe.optimiser) == (0.03, 32, "adam")
        assert (recipe.augmentation, recipe.seal, recipe.fit) == ("none", False, "squash")
