"""Random training recipes, on kern's tables and on nn.EmbeddingBag with torch.optim."""

import contextlib
import io
import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kern
from kern.torch import EmbeddingBags, FusedOptimizer

TABLES, FEATURES, WIDTH = [(9, 4), (7, 3)], [0, 1, 0], 11
RATE, EPSILON, STEPS = 0.1, 1e-2, 5  # a smaller epsilon would magnify the rounding of gradients near 0


@dataclass(frozen=True)
class Recipe:
    tables: str  # "held" by a FusedOptimizer, "alone" without one, or "sparse" Parameters
    kind: str
    pooling: str
    lookups: int  # in one loss
    passes: int  # for one step
    recomputation: str | None
    is_weighted: bool
    is_scaled: bool
    is_clipped: bool
    is_compiled: bool
    dense_has_anchor: bool
    zeroing: str
    odd_step: int  # the one that overflows if the loss is scaled, or else is dropped by zero_grad()
    resumed_step: int

    @staticmethod
    def draw(seed, is_compiled):
        r = random.Random(seed)
        tables, pooling = r.choice(["held", "held", "held", "alone", "sparse"]), r.choice(["sum", "mean"])
        return Recipe(
            tables,
            r.choice(["sgd", "adagrad", "adam"]),
            pooling,
            lookups=r.choice([1, 2, 3]),
            passes=1 if tables == "alone" else r.choice([1, 3]),
            recomputation=r.choice([None, "plain", "reentrant", "nested"]),
            is_weighted=pooling == "sum" and r.random() < 0.5,
            is_scaled=tables != "alone" and r.random() < 0.5,
            is_clipped=tables == "held" and r.random() < 0.5,
            is_compiled=is_compiled,
            dense_has_anchor=tables != "sparse" and r.random() < 0.5,
            zeroing=r.choice(["model", "optimizers", "in place", "after each"]),
            odd_step=-1 if tables == "alone" else r.randrange(STEPS + 2),
            resumed_step=r.randrange(STEPS + 2),
        )


class TorchBags(nn.Module):
    def __init__(self, pooling):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(*shape, mode=pooling, sparse=True) for shape in TABLES)
        self.weights = [bag.weight for bag in self.bags]

    def forward(self, indices, offsets, factors):
        size, pooled = (len(offsets) - 1) // len(FEATURES), []
        for f, table in enumerate(FEATURES):
            starts, end = offsets[f * size : (f + 1) * size], offsets[(f + 1) * size]
            own = slice(starts[0], end)
            pooled.append(
                self.bags[table](indices[own], starts - starts[0], None if factors is None else factors[own])
            )
        return torch.cat(pooled, 1)


class Model(nn.Module):
    """Each lookup's result feeds the sample weights of the next, and meets dense parameters."""

    def __init__(self, recipe, bags):
        super().__init__()
        self.recipe, self.bags = recipe, bags
        self.mix, self.factors = nn.Parameter(torch.linspace(-1, 1, WIDTH)), nn.Parameter(torch.rand(9))
        self.calls = [
            torch.compile(bags, backend="aot_eager", fullgraph=True, dynamic=True)
            if recipe.is_compiled and isinstance(bags, EmbeddingBags)
            else bags
        ]

    def tower(self, x, indices, offsets):
        factors = self.factors[indices] * x.cos() if self.recipe.is_weighted else None
        return x + (self.calls[0](indices, offsets, factors) * self.mix).sin().mean()

    def forward(self, batches):
        x, how = self.mix.mean(), self.recipe.recomputation
        for batch in batches:
            if how == "nested":
                x = checkpoint(
                    lambda *args: checkpoint(self.tower, *args, use_reentrant=True),
                    x,
                    *batch,
                    use_reentrant=True,
                )
            elif how:
                x = checkpoint(self.tower, x, *batch, use_reentrant=how == "reentrant")
            else:
                x = self.tower(x, *batch)
        return 20 * x


class Trainer:
    def __init__(self, recipe, is_kern):
        self.recipe, self.is_kern = recipe, is_kern
        is_fused = is_kern and recipe.tables != "sparse"
        fused = kern.Optimizer(recipe.kind, epsilon=EPSILON) if is_fused else None
        bags = (
            EmbeddingBags(
                TABLES, feature_tables=FEATURES, pooling=recipe.pooling, optimizer=fused, learning_rate=RATE
            )
            if is_kern
            else TorchBags(recipe.pooling)
        )
        torch.manual_seed(0)
        for table in bags.weights:
            nn.init.normal_(table)
        self.model = model = Model(recipe, bags)
        dense = model.parameters() if is_fused and recipe.dense_has_anchor else [model.mix, model.factors]
        self.optimizers = [optim.SGD(dense, 0.01, momentum=0.5, nesterov=True, foreach=True)]
        if not is_fused:
            kind = {"sgd": optim.SGD, "adagrad": optim.Adagrad, "adam": optim.SparseAdam}[recipe.kind]
            self.optimizers.append(
                kind(list(bags.weights), RATE, **({} if recipe.kind == "sgd" else {"eps": EPSILON}))
            )
        elif recipe.tables == "held":
            self.optimizers.append(FusedOptimizer(model))
        scheduled = [] if recipe.tables == "alone" else self.optimizers[1:]
        self.schedules = [optim.lr_scheduler.StepLR(optimizer, 2, 0.5) for optimizer in scheduled]
        self.scaler = torch.GradScaler("cpu", enabled=recipe.is_scaled)

    def parts(self):
        return [self.model, *self.optimizers, *self.schedules, self.scaler]

    def resumed(self):
        saved = io.BytesIO()
        torch.save([part.state_dict() for part in self.parts()], saved)
        new = Trainer(self.recipe, self.is_kern)
        for part, state in zip(new.parts(), torch.load(io.BytesIO(saved.getvalue())), strict=True):
            part.load_state_dict(state)
        return new

    def zero(self):
        for each in [self.model] if self.recipe.zeroing == "model" else self.optimizers:
            each.zero_grad(set_to_none=self.recipe.zeroing != "in place")

    def clip(self):
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        if self.is_kern:
            return nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        norm = torch.cat([g.to_dense().flatten() for g in gradients]).norm()
        for gradient in gradients:
            gradient.mul_((0.5 / (norm + 1e-6)).clamp(max=1))
        return norm

    def step(self, number, passes):
        recipe, is_odd = self.recipe, number == self.recipe.odd_step
        for batches in passes:
            buffers = [[tensor.clone() for tensor in batch] for batch in batches]
            loss = self.model(buffers) * (1e38 if is_odd and recipe.is_scaled else 1)
            self.scaler.scale(loss).backward()
            for indices, _ in buffers if self.is_kern else ():  # PyTorch's gradient may alias them
                indices.zero_()  # as a loader that refills its buffers would
        if is_odd and not recipe.is_scaled:
            self.model.zero_grad()
        norm = self.clip() if recipe.is_clipped and not is_odd else None
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            if recipe.zeroing == "after each":
                optimizer.zero_grad()
        self.scaler.update()
        self.zero()
        for schedule in self.schedules:
            schedule.step()
        return norm, self.scaler.get_scale(), self.model.mix, self.model.factors, *self.model.bags.weights


def random_batch():
    offsets = nn.functional.pad(
        torch.randint(1, 4, (int(torch.randint(2, 5, ())) * len(FEATURES),)).cumsum(0), (1, 0)
    )
    return torch.randint(7, (int(offsets[-1]),)), offsets


@contextlib.contextmanager
def adam_as_kern_defines_it():
    """SparseAdam adds epsilon before it corrects the variance's bias. Adam, and kern, add it after."""

    def correct(optimizer, *_):
        if isinstance(optimizer, optim.SparseAdam):
            step = max((state["step"] for state in optimizer.state.values()), default=0) + 1
            optimizer.param_groups[0]["eps"] = EPSILON * (1 - 0.999**step) ** 0.5

    with register_optimizer_step_pre_hook(correct):
        yield


@pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:Detected call of `lr_scheduler", "ignore:Seems like"
)
@pytest.mark.parametrize(
    ("seeds", "is_compiled"), [(range(120), False), (range(1000, 1016), True)], ids=["eager", "compiled"]
)
def test_recipes_train_as_with_pytorch(seeds, is_compiled):
    for seed in seeds:
        torch.compiler.reset()
        recipe = Recipe.draw(seed, is_compiled)
        ours, theirs = Trainer(recipe, is_kern=True), Trainer(recipe, is_kern=False)
        torch.manual_seed(seed)
        steps = [
            [[random_batch() for _ in range(recipe.lookups)] for _ in range(recipe.passes)]
            for _ in range(STEPS)
        ]
        for number, passes in enumerate(steps):
            if number == recipe.resumed_step:
                ours = ours.resumed()
            with adam_as_kern_defines_it(), torch.sparse.check_sparse_tensor_invariants():
                found, expected = ours.step(number, passes), theirs.step(number, passes)
            message = f"{recipe}, step {number}: ".__add__
            assert_close(found, expected, rtol=1e-4, atol=1e-4, msg=message)
