import json

import pytest

from swanpath.cli import thesis
from swanpath.cli.main import app
from swanpath.domain.errors import InvalidInput
from swanpath.domain.training import TrainingConfig
from swanpath.thesis.experiments import measured_epochs
from swanpath.thesis.figures import draw_all
from swanpath.training.assembly import predict_held_out
from swanpath.training.metrics import measure
from swanpath.training.snapshot import Snapshot
from tests.support.data import market, parsed, trained


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "journeys.jsonl"
    file.write_text("".join(json.dumps(journey) + "\n" for journey in market(1500)))
    return file


def test_the_table_holds_what_the_same_model_scores_when_trained_for_use(
    file, tmp_path, monkeypatch
):
    folder, drawn = tmp_path / "out", {}
    monkeypatch.setattr(thesis, "draw_all", lambda all_: drawn.update(draw_all(all_)) or drawn)
    app(
        ["experiments", str(file), f"--output={folder}", "--members=4", "--epochs=12"],
        standalone_mode=False,
    )

    lines = (folder / "table.md").read_text().splitlines()
    rows = {cells[0]: cells[1:] for cells in (line.strip("| ").split(" | ") for line in lines[2:7])}
    assert list(rows) == ["SWAN", "ARNN", *(f"Ensemble-SWAN, N = {n}" for n in (1, 2, 4))]
    settings = {"preset": "paper", "members": 2, "epochs": 12}
    model = trained(market(1500), **settings)
    held = predict_held_out(
        Snapshot.freeze(parsed(market(1500)), TrainingConfig(**settings)), model
    )
    metrics = measure(held.logits, model.manifest.calibration, held.labels)
    assert [float(cell) for cell in rows["Ensemble-SWAN, N = 2"][:4]] == pytest.approx(
        [metrics.accuracy, metrics.precision, metrics.f1, metrics.auc_roc], abs=0.003
    )
    assert sorted(one.stem for one in folder.glob("*.png")) == sorted(drawn)
    figures = {int(name.split("-")[1]): figure.axes for name, figure in drawn.items()}
    assert sorted(figures) == [5, 6, 7, 8, 9, 10]
    assert_they_show_the_table(figures, rows, held.labels.counts.sum())


def assert_they_show_the_table(figures, rows, held_out):
    for number, names in ((5, list(rows)[:2]), (7, list(rows)[2:])):
        assert len(figures[number]) == 4
        for column, panel in enumerate(figures[number]):
            ends = {line.get_label(): f"{line.get_ydata()[-1]:.3f}" for line in panel.lines}
            assert [ends[name] for name in names] == [rows[name][column] for name in names]
    attention = figures[6][0].images[0].get_array()
    assert attention.sum(1).tolist() == pytest.approx([1] * 5)
    assert attention.shape[1] == 5  # The touches of the longest journey.
    assert f"{figures[8][0].lines[1].get_ydata()[-1]:.3f}" == rows["Ensemble-SWAN, N = 4"][2]
    for number, samples in ((8, 4), (9, 1000), (10, 1000)):
        bars = [sum(bar.get_height() for bar in one.patches) for one in figures[number][1:]]
        assert bars == [samples] * 3
    for number in (9, 10):
        points = figures[number][0].collections[0].get_offsets()
        assert len(points) == held_out
        assert points[:, 1].max() > 0


def test_earlier_results_are_never_overwritten(file):
    with pytest.raises(InvalidInput, match="not empty"):
        app(["experiments", str(file), f"--output={file.parent}"], standalone_mode=False)


@pytest.mark.parametrize("epochs", [1, 7, 25, 80])
def test_the_last_epoch_is_always_measured(epochs):
    assert measured_epochs(epochs)[-1] == epochs
    assert min(epochs, 10) <= len(measured_epochs(epochs)) <= 20
