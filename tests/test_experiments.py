import json

import pytest
from matplotlib.image import imread

from swanpath.cli.main import app
from swanpath.domain.errors import InvalidInput
from swanpath.domain.training import TrainingConfig
from swanpath.thesis.experiments import measured_epochs
from swanpath.training.assembly import predict_held_out
from swanpath.training.metrics import measure
from swanpath.training.snapshot import Snapshot
from tests.support.data import market, parsed, trained


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "journeys.jsonl"
    file.write_text("".join(json.dumps(journey) + "\n" for journey in market(1500)))
    return file


def test_the_table_holds_what_the_same_model_scores_when_trained_for_use(file, tmp_path):
    folder = tmp_path / "out"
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
    figures = {int(one.name.split("-")[1]): imread(one) for one in folder.glob("*.png")}
    assert sorted(figures) == [5, 6, 7, 8, 9, 10]
    assert all(picture.std() > 0.05 for picture in figures.values())


def test_earlier_results_are_never_overwritten(file):
    with pytest.raises(InvalidInput, match="not empty"):
        app(["experiments", str(file), f"--output={file.parent}"], standalone_mode=False)


@pytest.mark.parametrize("epochs", [1, 7, 25, 80])
def test_the_last_epoch_is_always_measured(epochs):
    assert measured_epochs(epochs)[-1] == epochs
    assert min(epochs, 10) <= len(measured_epochs(epochs)) <= 20
