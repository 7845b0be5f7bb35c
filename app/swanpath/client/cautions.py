"""Collects the warnings of the answers that do not hold them all in one `warnings` field."""

from swanpath.client.documents import Document


def of_report(report: Document) -> list[str]:
    return [text for method in (report, *report["other_methods"]) for text in method["warnings"]]


def of_attribution(answer: Document) -> list[str]:
    """Returns the model's warnings and the journeys'. Those of several journeys become one."""
    if len(answer["results"]) == 1:
        return [*answer["results"][0]["warnings"], *answer["warnings"]]
    own = [result["warnings"][0] for result in answer["results"] if result["warnings"]]
    summary = [f"Journeys with warnings: {len(own):,}. The first: {text}" for text in own[:1]]
    return [*answer["warnings"], *summary]


def of_comparison(answer: Document) -> list[str]:
    return [f"{one['model_id']}: {text}" for one in answer["models"] for text in one["warnings"]]


def of_checks(checks: list[Document]) -> list[str]:
    return [check["message"] for check in checks if check["status"] != "pass"]


def of_import(done: Document) -> list[str]:
    skipped = f"Bad rows were left out: {done['rejected_rows']:,}. `rejected` says why."
    return [*done["warnings"], *[skipped] * bool(done["rejected_rows"])]


def of_orders(answer: Document) -> list[str]:
    listed, total = len(answer["items"]), answer["orders"]
    cut = f"These are {listed:,} of {total:,} orders. `credit` has them all."
    return [*answer["warnings"], *[cut] * (listed < total)]
