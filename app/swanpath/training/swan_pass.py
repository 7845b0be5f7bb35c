"""One member of `TunedSwan` on a CPU, forwards and backwards, with its gradient written out.

`nn/swan.py` defines the network, and a test holds this to it. A training batch is so small that
autograd would spend most of a step between its operations. Shapes are those of `nn/swan.py` with
no axis of members, and every journey has a touch.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from swanpath.model.arrays import Floats, Ints
from swanpath.nn.batch import Batch, Inputs
from swanpath.nn.layers import sinusoid_table
from swanpath.nn.swan import NEURONS, TunedSwan

Parameters = Mapping[str, Floats]
Gradients = dict[str, Floats]
# Takes the gradient by a part's result, and notes those by the part's parameters.
Backward = Callable[[Floats, Gradients], Any]


def logits_and_effects(
    swan: TunedSwan, batch: Batch, dropout_mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """[B] and [T], as from `decide` and `effects`."""
    named = dict(swan.named_parameters())
    both: tuple[Tensor, Tensor] = _Pass.apply(batch, dropout_mask, list(named), *named.values())  # type: ignore[no-untyped-call]
    return both


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, batch: Batch, mask: Tensor | None, names: list[str], *values: Tensor
    ) -> tuple[Tensor, Tensor]:
        own = {name: value.detach().numpy()[0] for name, value in zip(names, values, strict=True)}
        logits, effects, context.back = _swan(own, batch, None if mask is None else mask.numpy())
        context.names = names
        return torch.from_numpy(logits), torch.from_numpy(effects)

    @staticmethod
    def backward(context: Any, by_logit: Tensor, by_effect: Tensor) -> tuple[Tensor | None, ...]:
        by = context.back(by_logit.numpy(), by_effect.numpy())
        return None, None, None, *(torch.from_numpy(by[name][None]) for name in context.names)


def _swan(
    own: Parameters, batch: Batch, mask: Floats | None
) -> tuple[Floats, Floats, Callable[[Floats, Floats], Gradients]]:
    lengths, ages = batch.lengths.numpy(), batch.ages.numpy()
    starts, owners = lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths)
    codes = sinusoid_table(int(lengths.max()), TunedSwan.WIDTH).numpy().astype(ages.dtype)
    places = codes.take(np.arange(len(owners)) - starts[owners], 1)

    vectors, back_touches = _embedding(own, "touch_embedding", batch.touches)
    aged, back_ages = _embedding(own, "age_embedding", batch.timing)
    scores, back_first = _neurons(own, "first_layer", vectors + aged + own["gamma"] * places)
    scores -= own["decay"] * ages
    contexts, back_pool = _pool(own, scores, TunedSwan.GAIN * vectors, starts, owners)
    dropped = contexts if mask is None else contexts * mask.swapaxes(0, 1)
    evidence, back_weighing = _weighed(own, dropped)
    person, back_person = _embedding(own, "context_embedding", batch.context)
    person = np.tanh(person)
    logits = evidence + own["bias"] + own["context_output"][0] @ person

    def back(by_logit: Floats, by_effect: Floats) -> Gradients:
        by = {"bias": by_logit.sum(keepdims=True), "context_output": (person @ by_logit)[None]}
        back_person(own["context_output"].T * by_logit * (1 - person * person), by)
        by_context = back_weighing(by_logit, by)
        if mask is not None:
            by_context *= mask.swapaxes(0, 1)
        by_score, by_vector = back_pool(by_context, by)
        by["decay"] = -(by_score @ ages).sum().reshape(1, 1)
        by_key = back_first(by_score, by)
        by["gamma"] = np.vdot(by_key, places).reshape(1, 1)
        by["output"] += vectors @ by_effect
        back_ages(by_key, by)
        back_touches(by_key + TunedSwan.GAIN * by_vector + own["output"].T * by_effect, by)
        return by

    return logits, own["output"][0] @ vectors, back


def _embedding(own: Parameters, name: str, inputs: Inputs) -> tuple[Floats, Backward]:
    """-> [d, n]."""
    table, numbers = own[f"{name}.table"], inputs.numbers.numpy()
    vectors, categories = np.dot(own[f"{name}.linear"], numbers), inputs.tokens.numpy()
    for tokens in categories:
        vectors += table.take(tokens, 1)

    def back(by_vector: Floats, by: Gradients) -> None:
        by[f"{name}.linear"] = np.dot(by_vector, numbers.T)
        by[f"{name}.table"] = by_table = np.zeros_like(table)
        for tokens in inputs.tokens:
            torch.from_numpy(by_table).index_add_(1, tokens, torch.from_numpy(by_vector))

    return vectors, back


def _neurons(own: Parameters, name: str, vectors: Floats) -> tuple[Floats, Backward]:
    """Eq. 1, by the sigmoid as in `nn/layers.py`: [d, n] -> [K, n]."""
    weight, reader = own[f"{name}.weight"], own[f"{name}.reader"]
    z = np.concatenate([vectors, np.ones_like(vectors[:1])])  # The row of ones meets the bias.
    hidden = _product(2 * np.concatenate([weight, own[f"{name}.bias"]], 1), z)
    sigmoids = torch.from_numpy(hidden).sigmoid_().view(len(reader), -1, z.shape[1])

    def back(by_score: Floats, by: Gradients) -> Floats:
        by_score = by_score[:, None]
        by[f"{name}.reader"] = 2 * (by_score @ sigmoids.numpy().mT) - by_score.sum(2)[..., None]
        # It turns `hidden` into the slopes, less the factor in `scale`.
        torch.ops.aten.sigmoid_backward(torch.from_numpy(by_score), sigmoids, grad_input=sigmoids)
        scale = 4 * reader.reshape(-1, 1)
        by_both = scale * _product(z, hidden.T).T
        by[f"{name}.weight"], by[f"{name}.bias"] = by_both[:, :-1], by_both[:, -1:]
        return _product((scale * weight).T, hidden)

    return (2 * reader @ sigmoids.numpy())[:, 0] - reader.sum(2), back


def _pool(
    own: Parameters, scores: Floats, vectors: Floats, starts: Ints, owners: Ints
) -> tuple[Floats, Backward]:
    """Eq. 2 and 3, with the no-ad slot: -> [d, K, B]."""
    peaks = np.maximum(np.maximum.reduceat(scores, starts, 1), own["no_ad"])
    weights, no_ad = np.exp(scores - peaks.take(owners, 1)), np.exp(own["no_ad"] - peaks)
    totals = np.add.reduceat(weights, starts, 1) + no_ad
    weights /= totals.take(owners, 1)
    # One bag for each neuron and journey.
    bags = embedding_bag(
        torch.arange(len(owners)).repeat(NEURONS),
        torch.from_numpy(vectors.T.copy()),
        torch.from_numpy((starts + len(owners) * np.arange(NEURONS)[:, None]).ravel()),
        mode="sum",
        per_sample_weights=torch.from_numpy(weights.ravel()),
    )
    contexts = bags.numpy().T.copy().reshape(len(vectors), NEURONS, -1)

    def back(by_context: Floats, by: Gradients) -> tuple[Floats, Floats]:
        """By the scores, and by the vectors."""
        spread, mean = by_context.take(owners, 2), np.einsum("dkb,dkb->kb", by_context, contexts)
        by["no_ad"] = -(no_ad / totals * mean).sum(1, keepdims=True)
        by_weight = np.einsum("dkt,dt->kt", spread, vectors)
        return weights * (by_weight - mean.take(owners, 1)), np.einsum(
            "dkt,kt->dt", spread, weights
        )

    return contexts, back


def _weighed(own: Parameters, contexts: Floats) -> tuple[Floats, Backward]:
    """Eq. 5 and 7, without the offsets: [d, K, B] -> [B]."""
    side_by_side = contexts.reshape(len(contexts), -1)
    scores, back_second = _neurons(own, "second_layer", side_by_side)
    scores = scores.reshape(NEURONS, -1)
    weights = np.exp(scores - scores.max(0))
    weights /= weights.sum(0)
    each = (own["output"] @ side_by_side).reshape(NEURONS, -1)
    evidence = (weights * each).sum(0)

    def back(by_evidence: Floats, by: Gradients) -> Floats:
        by_each = (weights * by_evidence).reshape(1, -1)
        by["output"] = by_each @ side_by_side.T
        by_context: Floats = back_second(by_each * (each - evidence).reshape(1, -1), by)
        by_context += own["output"].T * by_each
        return by_context.reshape(contexts.shape)

    return evidence, back


def _product(left: Floats, right: Floats) -> Floats:
    """For the large ones, at which PyTorch is quicker."""
    return torch.from_numpy(left).mm(torch.from_numpy(right)).numpy()
