"""Models and their answers in the terminal. An estimate is shown with its spread."""

from collections import Counter
from typing import Any

from swanpath.cli.terminal import figure, print_fields, print_table, say, span
from swanpath.cli.views import count, moment
from swanpath.domain.training import UNFINISHED

# A chance of converting is often far below a hundredth.
_CHANCE = "#.3g"
_SHARE = ".1%"
_SCORES = {
    "auc_roc": "AUC",
    "pr_auc": "PR AUC",
    "rce": "RCE",
    "predicted_over_actual": "predicted / actual",
}
_SPREADS = {"ensemble": "ensemble", "mc_dropout": "MC dropout"}


def models(items: list[Any]) -> None:
    if not items:
        return say("There are no models. `swanpath train` trains one.")
    rows = (
        [
            *(one["id"], str(one["version"]), _state(one), one["config"]["kind"]),
            *(one["config"]["preset"], str(one["config"]["members"])),
            *(moment(one["created_at"]) or "", _verdicts(one)),
        ]
        for one in items
    )
    header = ["model", "version", "status", "kind", "preset", "members", "started", "checks"]
    return print_table(header, rows, left=(0, 2, 3, 4, 6, 7))


def model(one: Any) -> None:
    config, metrics = one["config"], one["metrics"]
    settings = ("preset", "loss", "members", "epochs", "interactions", "seed")
    print_fields(
        {
            "Model": f"{one['id']}, version {one['version']} of {one['dataset']}",
            "Status": _state(one),
            "Error": one["error"],
            "Promotion": one["promotion"],
            "Kind": config["kind"],
            "Settings": ", ".join(
                f"{name} {config[name]}" for name in settings if config[name] is not None
            ),
            "Data as of": moment(config["as_of"]),
            "Update of": (one["lineage"] or {}).get("parent_id"),
            "Checks": _verdicts(one) or None,
        }
    )
    if metrics is None:
        return
    say()
    say(f"On {_held_out(metrics['held_out_journeys'], metrics['held_out_conversions'])}")
    bands = {name: (band["p10"], band["p90"]) for name, band in metrics["members"].items()}
    rows = (
        [label, figure(metrics[name], ".3f"), span(bands[name], ".3f")]
        for name, label in _SCORES.items()
    )
    print_table(["score", "model", "middle 80% of members"], rows)


def comparison(answer: Any) -> None:
    say(f"On {_held_out(answer['journeys'], answer['conversions'])}")
    figures = {
        "log_loss": "log loss",
        "loss_over_best": "over the best",
        "standard_error": "standard error",
    }
    scores = {name: label for name, label in _SCORES.items() if name != "auc_roc"}
    rows = (
        [
            one["model_id"],
            *(figure(one[name], ".5f") for name in figures),
            "yes" if one["measurably_worse"] else "no",
            *(figure(one[name], ".3f") for name in scores),
        ]
        for one in answer["models"]
    )
    print_table(["model", *figures.values(), "measurably worse", *scores.values()], rows)


def uncertainty(answer: Any, journey_id: str | None) -> None:
    rows = (
        [
            *(label, figure(one["mean"], _CHANCE), span(one["interval"], _CHANCE)),
            *(figure(one["std"], _CHANCE), f"{one['samples']:,}"),
        ]
        for name, label in _SPREADS.items()
        if (one := answer[name])
    )
    threshold, share = (
        f"the threshold of {answer['threshold']:{_CHANCE}}",
        answer["needs_review_share"],
    )
    if journey_id is not None:
        print_table([journey_id, "probability", "90% interval", "std", "samples"], rows)
        verdict = "holds" if share else "does not hold"
        say(f"The ensemble's interval {verdict} {threshold}{', so it needs review' * bool(share)}.")
        return
    # Here the range is of the journeys, and says nothing of how sure their mean is.
    header = ["held out", "mean probability", "middle 90% of journeys", "std of one", "samples"]
    print_table(header, rows)
    say(f"{share:{_SHARE}} of the journeys need review: their own interval holds {threshold}.")
    if answer["boundary_cases"]:
        say()
        cases = (
            [
                *(case["journey_id"], figure(case["probability"], _CHANCE)),
                *(span(case["interval"], _CHANCE), figure(case["share_above_threshold"], ".0%")),
            ]
            for case in answer["boundary_cases"]
        )
        print_table(["most evenly split", "probability", "90% interval", "members above"], cases)


def attribution(answer: Any) -> None:
    say(f"Model {answer['model_id']}. Attention is where it looked, not what caused the outcome.")
    for number, result in enumerate(answer["results"], 1):
        say()
        _journey(result["journey_id"] or str(number), result)
        # Those of a lone journey follow with the model's.
        if len(answer["results"]) > 1:
            for text in result["warnings"]:
                say(f"Warning: {text}")


def _journey(name: str, result: Any) -> None:
    doubt = result["uncertainty"]
    intervals = "; ".join(
        f"{label} {span(doubt[part]['interval'], _CHANCE)}"
        for part, label in _SPREADS.items()
        if doubt[part]
    )
    say(f"Journey {name}: probability {result['probability']:{_CHANCE}} (90%: {intervals})")
    rows = [
        [
            *(touch["channel"], figure(touch["incremental_credit"], _SHARE)),
            span(touch["incremental_interval"], _SHARE),
            figure(touch["attention_credit"], _SHARE),
        ]
        for touch in result["touchpoints"]
    ]
    if result["baseline_share"] is not None:
        rows.append(["(no ad)", figure(result["baseline_share"], _SHARE), "", ""])
    print_table(["touch", "incremental", "90% interval", "attention"], rows)
    if pending := result.get("pending_probability"):
        say(f"The chance that it still converts is {pending:{_CHANCE}}.")
    if doubt["needs_review"]:
        say("Needs review: the members disagree about which side of the threshold it is on.")


def _held_out(journeys: float, conversions: float) -> str:
    return (
        f"{count(round(journeys))} held-out journeys with {count(round(conversions))} conversions"
    )


def _state(one: Any) -> str:
    if one["status"] in UNFINISHED:
        return f"{one['status']} ({one['progress']:.0%})"
    return "active" if one["active"] else str(one["status"])


def _verdicts(one: Any) -> str:
    tally = Counter(check["status"] for check in one["checks"])
    words = {"fail": "failed", "review": "to review", "pass": "passed"}
    return ", ".join(f"{tally[status]} {word}" for status, word in words.items() if tally[status])
