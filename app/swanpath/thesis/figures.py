"""The table, and Figures 5 to 10 of the thesis, from our own results."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from swanpath.attribution.attention import Attention
from swanpath.columnar.arrays import Floats
from swanpath.thesis.experiments import Curve, Ensembles, Results

MEASURES = {
    "accuracy": "Accuracy",
    "precision": "Weighted precision",
    "f1": "Weighted F1",
    "auc_roc": "AUC",
}

_MARKERS = "os^"


def as_markdown(results: Results) -> str:
    labels, ensembles = results.labels, results.ensembles
    rows = [["System", *MEASURES.values(), "Training seconds"], ["---"] * (len(MEASURES) + 2)]
    for curve in (results.swan, results.arnn, *ensembles.curves):
        figures = [f"{getattr(curve.scores[-1], name):.3f}" for name in MEASURES]
        rows.append([curve.name, *figures, f"{curve.training_seconds:.1f}"])
    f1 = ensembles.member_f1[:, -1]
    low, high = np.percentile(f1, [10, 90])
    undersampled, oversampled = (
        passes.std(0).mean() for passes in (results.undersampled_passes, results.oversampled_passes)
    )
    lines = [
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        f"- Held out: {labels.counts.sum():,.0f} journeys of 3 to 20 touches, of which "
        f"{labels.counts[labels.positive].sum():,.0f} converted.",
        f"- A member's weighted F1: {f1.mean():.3f} on average, {low:.3f} to {high:.3f} from the "
        f"10th to the 90th percentile. Dead members: {ensembles.dead_members}.",
        f"- A journey's standard deviation under MC dropout: {undersampled:.3f} undersampled, "
        f"{oversampled:.3f} oversampled, on average.",
    ]
    return "\n".join(lines) + "\n"


def draw_all(results: Results) -> dict[str, Figure]:
    """Returns the figures, by the names of their files."""
    return {
        "figure-5-swan-and-arnn": _by_epoch([results.swan, results.arnn]),
        "figure-6-attention": _attention(results.attention),
        "figure-7-ensemble-sizes": _by_epoch(results.ensembles.curves, level=results.swan),
        "figure-8-members": _members(results.ensembles),
        "figure-9-dropout-undersampled": _dropout(results.undersampled_passes, "undersampled"),
        "figure-10-dropout-oversampled": _dropout(results.oversampled_passes, "oversampled"),
    }


def _by_epoch(curves: Sequence[Curve], level: Curve | None = None) -> Figure:
    figure, panels = _four_panels("On held-out users, by epoch")
    for panel, (name, title) in zip(panels, MEASURES.items(), strict=True):
        for curve, marker in zip(curves, _MARKERS, strict=False):
            values = [getattr(scores, name) for scores in curve.scores]
            panel.plot(curve.epochs, values, marker=marker, markersize=4, label=curve.name)
        if level is not None:
            last = getattr(level.scores[-1], name)
            panel.axhline(last, color="black", linestyle="--", label=f"{level.name}, at its end")
        panel.set(xlabel="Epoch", title=title)
    panels[-1].legend()
    return figure


def _attention(attention: Attention) -> Figure:
    assert attention.by_neuron is not None
    assert attention.neuron_weights is not None
    rows = np.vstack([attention.by_neuron, attention.credit])
    names = [
        f"Neuron {number}, weight {weight:.2f}"
        for number, weight in enumerate(attention.neuron_weights[:, 0], 1)
    ]
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    panel, touches = figure.subplots(), np.arange(rows.shape[1])
    figure.colorbar(panel.imshow(rows, cmap="Blues", vmin=0, aspect="auto"), label="Attention")
    for (row, touch), share in np.ndenumerate(rows):
        ink = "white" if share > 0.6 * rows.max() else "black"
        panel.text(touch, row, f"{share:.2f}", ha="center", va="center", size=7, color=ink)
    panel.set_xticks(touches, [str(touch + 1) for touch in touches])
    panel.set_yticks(range(len(rows)), [*names, "Total"])
    panel.set(xlabel="Touch", title="SWAN's attention on the longest held-out converter")
    return figure


def _members(ensembles: Ensembles) -> Figure:
    whole, f1 = ensembles.curves[-1], ensembles.member_f1
    figure, (first, *others) = _four_panels(f"The members of {whole.name}")
    low, high = np.percentile(f1, [10, 90], axis=0)
    first.fill_between(whole.epochs, low, high, alpha=0.25, label="10th to 90th percentile")
    first.plot(whole.epochs, f1.mean(0), linestyle="--", label="A member's mean")
    first.plot(whole.epochs, [scores.f1 for scores in whole.scores], label="The ensemble")
    first.set(xlabel="Epoch", title=MEASURES["f1"])
    first.legend()
    _histograms(others, ensembles.probabilities, "Members")
    return figure


def _dropout(passes: Floats, sampling: str) -> Figure:
    figure, (first, *others) = _four_panels(f"MC dropout in a SWAN trained on {sampling} data")
    first.scatter(passes.mean(0), passes.std(0), s=4, alpha=0.4)
    first.set(xlabel="Mean probability", ylabel="Standard deviation", title="Held-out journeys")
    _histograms(others, passes, "Passes")
    return figure


def _histograms(panels: Sequence[Axes], probabilities: Floats, samples: str) -> None:
    """Draws three journeys' predictions, from [samples, journeys]."""
    means = probabilities.mean(0)
    cases = {
        "The likeliest to convert": means.argmax(),
        "The least likely": means.argmin(),
        "The nearest to the threshold": np.abs(means - 0.5).argmin(),
    }
    for panel, (title, journey) in zip(panels, cases.items(), strict=True):
        panel.hist(probabilities[:, journey], bins=40, range=(0, 1))
        panel.axvline(0.5, color="black", linestyle="--")
        panel.set(xlabel="Probability, on the balanced scale", ylabel=samples, title=title)


def _four_panels(title: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle(title)
    return figure, [figure.add_subplot(2, 2, place) for place in range(1, 5)]
