"""Freezing, penalizing and clipping the parameters of TorchRec's unsharded fused collections.

workflows_frozen.py has the sharded ones.
"""

import copy
import math
import pickle

import pytest
import torch
import torchrec
from torch.nn.utils import clip_grad_norm_
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection, FusedEmbeddingCollection

BATCH = torchrec.KeyedJaggedTensor(["a", "b"], torch.tensor([0, 1]), lengths=torch.tensor([1, 1]))


def collection(**options):
    tables = [torchrec.EmbeddingBagConfig(3, 4, name, feature_names=[name]) for name in "ab"]
    return FusedEmbeddingBagCollection(
        tables, torch.optim.SGD, {"lr": 1.0, **options}, device=torch.device("cpu")
    )


def loss_of(model):
    return model(BATCH).values().sum()


def trained_by(loss, model):
    """Whether the backward changes each table."""
    tables = model._emb_modules[0].split_embedding_weights()
    before = [table.clone() for table in tables]
    loss.backward()
    return [not table.equal(old) for table, old in zip(tables, before, strict=True)]


def test_a_table_trains_only_if_it_is_frozen_neither_at_the_lookup_nor_at_the_backward():
    model = collection()
    first, second = model.parameters()
    first.requires_grad_(False)
    loss = loss_of(model)
    first.requires_grad_()
    assert trained_by(loss, model) == [False, True]
    loss = loss_of(model)
    second.requires_grad_(False)
    assert trained_by(loss, model) == [True, False]


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_follows_its_own_parameters(copy_of):
    model = collection()
    model.embedding_bags["a"].requires_grad_(False)
    twin = copy_of(model)
    model.embedding_bags["b"].requires_grad_(False)
    assert trained_by(loss_of(twin), twin) == [False, True]
    with pytest.raises(RuntimeError, match="only its lookups train"):
        twin.embedding_bags["b"].weight.sum().backward()


def test_a_table_stays_frozen_when_its_parameter_is_replaced():
    model = collection().requires_grad_(False)
    model.load_state_dict(model.state_dict(), assign=True)
    assert trained_by(loss_of(model), model) == [False, False]


def test_compiled_tables_freeze():
    model = collection()
    compiled = torch.compile(model._emb_modules[0]._emb_module, backend="aot_eager", fullgraph=True)
    for trains in True, False, True:
        model.embedding_bags["a"].requires_grad_(trains)
        assert trained_by(compiled(BATCH.values(), BATCH.offsets()).sum(), model) == [trains, True]


def test_sequence_collections_are_followed_too():
    """TorchRec builds them only on CUDA and on the meta device."""
    tables = [torchrec.EmbeddingConfig(3, 4, name, feature_names=[name]) for name in "ab"]
    model = FusedEmbeddingCollection(tables, torch.optim.SGD, {"lr": 1.0}, device=torch.device("meta"))
    model.embeddings["b"].requires_grad_(False)
    assert model._emb_modules[0]._emb_module._frozen_tables() == {1}


def test_a_penalty_of_zero_passes():
    model = collection()
    assert trained_by(loss_of(model) + 0 * sum(p.sum() for p in model.parameters()), model) == [True, True]
    assert all(parameter.grad is None for parameter in model.parameters())


def test_clipping_is_refused_only_if_a_table_escapes_it():
    dense = torch.ones(4, requires_grad=True)
    dense.grad = torch.ones(4)
    with pytest.raises(RuntimeError, match="cannot reach fused tables"):
        clip_grad_norm_([dense, *collection().parameters()], 1.0)
    assert clip_grad_norm_([dense, *collection().parameters()], math.inf) == 2
    clip_grad_norm_([dense, *collection().requires_grad_(False).parameters()], 1.0)
    assert dense.grad.norm() == pytest.approx(1)
    clip_grad_norm_([dense, *collection(gradient_clipping=True).parameters()], 0.5)
    assert dense.grad.norm() == pytest.approx(0.5, abs=1e-5)
