"""The experiments' figures as Markdown."""

import numpy as np

from swanpath.experiments.results import Results

MEASURES = {
    "accuracy": "Accuracy",
    "precision": "Weighted precision",
    "f1": "Weighted F1",
    "auc_roc": "AUC",
}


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
