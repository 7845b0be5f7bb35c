"""Models and their answers in the terminal. An estimate is shown with its spread."""

from collections import Counter
from typing import Any

from swanpath.cli.connecting import why_it_failed
from swanpath.cli.terminal import count, figure, moment, print_fields, print_table, say, span
from swanpath.domain.training import UNFINISHED

# A chance of converting is often far below a hundredth.
CHANCE = "#.3g"
SHARE = ".1%"
_SCORES = {
    "auc_roc": "AUC",
    "pr_auc": "PR AUC",
    "rce": "RCE",
    "predicted_over_actual": "predicted / actual",
}
SPREADS = {"ensemble": "ensemble", "mc_dropout": "MC dropout"}


def models(items: list[Any]) -> None:
    if not items:
        return say("There are no models. `swanpath train` trains one.")
    rows = (
        [
            *(one["id"], str(one["version"]), _state(one), one["config"]["kind"]),
            *_networks(one["config"]),
            *(moment(one["created_at"]) or "", _verdicts(one)),
        ]
        for one in items
    )
    header = ["model", "version", "status", "kind", "preset", "members", "started", "checks"]
    return print_table(header, rows, left=(0, 2, 3, 4, 6, 7))


def model(one: Any) -> None:
    config, metrics = one["config"], one["metrics"]
    if (one.get("mix") or {}).get("is_visit_log") and config["controls"] == "other-journeys":
        # No credit on a log of visits comes from comparing journeys.
        config = config | {"controls": None}
    of_networks = ("preset", "loss", "members", "epochs", "interactions", "controls")
    settings = [*(of_networks if config["members"] else ()), "seed"]
    print_fields(
        {
            "Model": f"{one['id']}, version {one['version']} of {one['dataset']}",
            "Status": _state(one),
            "Error": why_it_failed(one),
            "Promotion": one["promotion"],
            "Kind": config["kind"],
            "Settings": ", ".join(
                f"{name} {config[name]}" for name in settings if config.get(name) is not None
            ),
            "Data as of": moment(config["as_of"]),
            "Update of": (one["lineage"] or {}).get("parent_id"),
            **(_about_mix(one["mix"]) if one.get("mix") else {}),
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


def _networks(config: Any) -> tuple[str, str]:
    return (config["preset"], str(config["members"])) if config["members"] else ("", "")


def _about_mix(info: Any) -> dict[str, object]:
    by_role: dict[str, list[str]] = {}
    for channel, role in info["roles"].items():
        by_role.setdefault(role, []).append(channel)
    fitted = f"Fitted to {', '.join(info['channels'])}. `swanpath models mix` shows it."
    return {
        "Log": "Visits, with no ad exposures" if info["is_visit_log"] else None,
        "Roles": "; ".join(f"{role}: {', '.join(own)}" for role, own in by_role.items()) or None,
        "Mix model": fitted if info["channels"] else info["note"],
    }


def mix(fit: Any, checks: list[Any]) -> None:
    from swanpath.formats import UNITS

    def cells(one: Any) -> list[str]:
        return [
            *(one["channel"], one["evidence"], figure(one["spend"], ",.0f")),
            figure(one["effect"], ",.0f"),
            *(span(one[name], ",.0f") for name in ("effect_interval", "prior_interval")),
            *(figure(one["mean_lag_days"], ".1f"), span(one["mean_lag_interval"], ".1f")),
        ]

    what = UNITS[fit["unit"]]
    regions = f", in {len(fit['regions'])} regions" if fit["regions"] else ""
    say(f"The {what} that spend caused from {fit['first_day']} to {fit['last_day']}{regions}")
    effect, lag = [what, "90% interval", "prior's interval"], ["mean lag, days", "90% interval"]
    header = ["channel", "evidence", "spend", *effect, *lag]
    print_table(header, map(cells, fit["channels"]), left=(0, 1))
    say("These are the fit's own figures, before experiments. `swanpath report` has the credit.")
    if fit["controls"]:
        say(f"Controls: {', '.join(fit['controls'])}.")
    for check in checks:
        if check["status"] == "pass":
            say(check["message"])


def effects(answer: Any) -> None:
    say("How much likelier an order is after a touch, at the height of its effect")
    rows = (
        [
            f"{one['channel'] or '(the smallest)'} {one.get('kind') or ''}".strip(),
            one["evidence"],
            *(figure(one["lift"], ".0%"), span(one["lift_interval"], ".0%")),
            *(figure(one["saturation"]["lift"][touches - 1], ".0%") for touches in (2, 4)),
            *(figure(one["half_life_days"], ".1f"), span(one["half_life_interval"], ".1f")),
        ]
        for one in answer["channels"]
    )
    lifts = ["one touch", "90% interval", "two", "four"]
    print_table(["channel", "evidence", *lifts, "days to half", "90% interval"], rows, left=(0, 1))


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
            *(label, figure(one["mean"], CHANCE), span(one["interval"], CHANCE)),
            *(figure(one["std"], CHANCE), f"{one['samples']:,}"),
        ]
        for name, label in SPREADS.items()
        if (one := answer[name])
    )
    threshold, share = (
        f"the threshold of {answer['threshold']:{CHANCE}}",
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
    say(f"{share:{SHARE}} of the journeys need review: their own interval holds {threshold}.")
    if answer["boundary_cases"]:
        say()
        cases = (
            [
                *(case["journey_id"], figure(case["probability"], CHANCE)),
                *(span(case["interval"], CHANCE), figure(case["share_above_threshold"], ".0%")),
            ]
            for case in answer["boundary_cases"]
        )
        print_table(["most evenly split", "probability", "90% interval", "members above"], cases)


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
