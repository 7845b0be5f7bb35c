"""The compiled passes, losses and Adam against PyTorch's."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import grimp
import numpy as np
import pytest
import torch

import swanpath
from swanpath.domain.training import Loss, TrainingConfig
from swanpath.model.ensemble import prepare_device
from swanpath.nn.batch import Inputs, InputSizes
from swanpath.nn.compiled.layer import LayerPass
from swanpath.nn.compiled.packed import Packed
from swanpath.nn.compiled.passes import Flat
from swanpath.nn.compiled.swan import SwanPass
from swanpath.nn.interactions import JourneyLayer
from swanpath.nn.layers import Initialiser
from swanpath.training.fitting import CompiledFit, TorchFit, start_fit
from swanpath.training.members import LayerTrainer
from swanpath.training.snapshot import Snapshot
from swanpath.training.trainer import Trainer
from tests.support.data import CPU, END, late_market, parsed
from tests.test_network import random_batch, scrambled, tuned_network

LENGTHS = [3, 1, 20, 7, 150, 2, 1]


def swan_case(numbers, categories):
    return tuned_network(1, numbers), SwanPass, lambda n, p: (-n.effects(p)).relu().mean()


def layer_case(numbers, categories):
    sizes = InputSizes(9, numbers, categories), InputSizes(0, 3), InputSizes(9, 2)
    return scrambled(JourneyLayer(*sizes, Initialiser(1, 0))), LayerPass, lambda n, _: n.size()


def compiled_copy(network, kind, batch):
    compiled = kind(network, Packed.of([batch], batch.lengths.numpy()))
    weights = Flat(compiled.shapes)
    for name, view in compiled.parameters(weights.blocks).items():
        view[...] = network.get_parameter(name).detach().numpy().reshape(view.shape)
    return compiled, weights


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(1)


@pytest.mark.parametrize("case", [swan_case, layer_case])
@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize(("numbers", "categories"), [(4, 2), (0, 1)])
def test_a_pass_equals_the_network_and_its_gradient(case, dropout, numbers, categories):
    (network, kind, penalty), rows = case(numbers, categories), np.array([4, 1, 0, 4, 5, 2])
    batch = random_batch(LENGTHS, numbers, categories)
    mask = 2.0 * torch.randint(2, (*network.context_shape, len(rows))) if dropout else None
    pooled, pulls = network.pool(batch.take(torch.from_numpy(rows))), torch.randn(len(rows))
    logits = network.decide(pooled, mask)[0]
    (logits @ pulls.double() + 0.7 * penalty(network, pooled)).backward()

    compiled, weights = compiled_copy(network, kind, batch)
    gradient = Flat(compiled.shapes)
    # What a larger batch has left behind must not count.
    compiled.forward(weights.blocks, np.arange(40) % len(LENGTHS))
    compiled.backward(weights.blocks, np.ones(40, np.float32), 1.0, Flat(compiled.shapes).blocks)
    found = compiled.forward(weights.blocks, rows, mask.numpy() if dropout else None)
    compiled.backward(weights.blocks, pulls.numpy(), 0.7, gradient.blocks)

    assert found == pytest.approx(logits.detach().numpy(), rel=1e-4, abs=1e-4)
    views = compiled.parameters(gradient.blocks)
    for name, parameter in network.named_parameters():
        if parameter.numel():
            wanted = parameter.grad.numpy().ravel()
            assert views[name].ravel() == pytest.approx(wanted, abs=5e-4 * abs(wanted).max()), name
            views[name][...] = 0
    assert not gradient.whole.any(), "the padding got a gradient"


@pytest.mark.parametrize("case", [swan_case, layer_case])
def test_a_logit_does_not_depend_on_its_batch_by_one_bit(case):
    network, kind, _ = case(4, 2)
    compiled, weights = compiled_copy(network, kind, random_batch(LENGTHS, 4, 2))
    rows = np.arange(len(LENGTHS))
    alone = [compiled.forward(weights.blocks, rows[[row]]).item() for row in rows]
    assert compiled.forward(weights.blocks, rows).tolist() == alone


def test_huge_scores_do_not_overflow():
    network, batch = tuned_network(1), random_batch(LENGTHS, 4, 2)
    for layer in (network.first_layer, network.second_layer):
        layer.reader.data *= 1e4
        layer.weight.data *= 1e3
    compiled, weights = compiled_copy(network, SwanPass, batch)
    assert np.isfinite(compiled.forward(weights.blocks, np.arange(len(LENGTHS)))).all()


def test_packed_journeys_come_back_as_they_were():
    batch, rows = random_batch(LENGTHS, 4, 2).to(CPU, torch.float32), torch.tensor([5, 0, 4])
    pieces = [batch.take(some) for some in torch.arange(len(batch)).split(3)]
    found, wanted = Packed.of(pieces, np.array(LENGTHS)).batch(rows.numpy()), batch.take(rows)
    for name in ("touches", "timing", "ages", "context", "lengths"):
        pair = [getattr(one, name) for one in (found, wanted)]
        torch.testing.assert_close(*(vars(p) if isinstance(p, Inputs) else p for p in pair))


@pytest.mark.parametrize("kind", [Trainer, LayerTrainer])
@pytest.mark.parametrize("loss", get_args(Loss))
def test_both_ways_take_the_same_steps(kind, loss):
    config = TrainingConfig(loss=loss, as_of=END)
    snapshot, fits = Snapshot.freeze(parsed(late_market(1000)), config), []
    for start in (start_fit, TorchFit):
        trainer = kind(snapshot, config, 0, CPU, lambda: None)
        trainer.objective.log_boosts[::3] = 0.5
        learner = trainer._new_learner()
        course = replace(trainer._course(learner), skipped_steps=2, hurried_tokens=(3,))
        course.adam.groups[-1].waits = 2
        fits.append(start(learner, course))
    assert isinstance(fits[0], CompiledFit)
    before = learner.weights()
    for rows in trainer.batches()[:6]:
        compiled, plain = (float(fit.step(rows)) for fit in fits)
        assert compiled == pytest.approx(plain, rel=1e-4)
    compiled, plain = (fit.averaged().weights() for fit in fits)
    torch.testing.assert_close(fits[0].logits(rows), fits[1].logits(rows), rtol=0, atol=2e-3)
    for name in ("output", "bias", "touch_embedding.table", *(n for n in plain if "delay" in n)):
        torch.testing.assert_close(compiled[name], plain[name], rtol=0, atol=1e-3)
    assert (plain["output"] - before["output"]).abs().max() > 0.01


def test_code_is_compiled_where_no_cache_can_be_written(tmp_path):
    # Not even root can make a folder where there is a file.
    (blocked := tmp_path / "__pycache__").touch()
    (script := tmp_path / "double.py").write_text(
        "from swanpath.nn.compiled.compiling import compiled\n"
        "@compiled\n"
        "def double(x): return 2 * x\n"
        "print(double(21), len(double.signatures))\n"
    )
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    output = subprocess.check_output([sys.executable, script], env=os.environ | folders, text=True)
    assert output.split() == ["42", "1"]


def test_kept_code_is_compiled_again_when_a_file_that_it_uses_changes(tmp_path):
    source = Path(swanpath.__file__).parent
    shutil.copytree(source / "nn", tmp_path / "swanpath/nn", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "swanpath/__init__.py").touch()
    (script := tmp_path / "width.py").write_text(
        "from swanpath.nn.compiled.compiling import compiled\n"
        "from swanpath.nn.compiled.lanes import LANES\n"
        "@compiled\n"
        "def width(): return LANES\n"
        "print(width(), len(width.stats.cache_hits))\n"
    )

    def width_and_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, script], env=environment, text=True).split()

    assert [width_and_hits(), width_and_hits()] == [["16", "0"], ["16", "1"]]
    with (tmp_path / "swanpath/nn/compiled/lanes.py").open("a") as lanes:
        lanes.write("LANES = 8\n")
    assert width_and_hits() == ["8", "0"]


def test_compiled_code_uses_only_the_files_that_key_it():
    graph = grimp.build_graph("swanpath", cache_dir=None)
    modules = graph.find_modules_that_directly_import("swanpath.nn.compiled.compiling")
    used = {name for module in modules for name in graph.find_upstream_modules(module)}
    assert {name.split(".")[1] for name in used} == {"nn"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="here the GPU would work")
def test_a_gpu_that_is_listed_and_does_not_work_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert prepare_device("auto").type == "cpu"
