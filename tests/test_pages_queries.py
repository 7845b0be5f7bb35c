"""The look-ups that only the pages use, on both databases."""

from swanpath.services import datasets, journeys, profiles
from tests.support.api import send, train
from tests.support.data import market, path


def test_examples_active_models_and_loss_curves(client, service):
    send(client, [path(id="none", converted=True), path("a", id="short")], dataset="small")
    send(client, market(200))
    model_id = train(client, kind="logistic", members=2, epochs=2)["id"]
    assert list(datasets.active_models(service).items()) == [("small", None), ("default", model_id)]

    assert [one.id for one in journeys.example_journeys(service, "small", 2)] == ["short"]
    examples = journeys.example_journeys(service, "default", 2)
    assert [one.converted for one in examples] == [True, True, False, False]
    assert min(len(one.touches) for one in examples) >= 4

    curve = profiles.loss_curves(service, model_id)["training_loss"]
    assert curve.members == [2, 2]
    assert curve.p10[0] < curve.mean[0] < curve.p90[0]
