"""Runs a job of training_jobs.py on whole tensors, with no code of kern, FBGEMM or TorchRec.

It stands in where FBGEMM refuses a CPU or is wrong. Each rank works through the batches of all ranks.
"""

import collections

import torch
import torch.distributed as dist
from training_jobs import RANKS, STEPS, TABLE_OF, Job

# FBGEMM's defaults, but for the epsilon that sharded_training.py passes.
DEFAULTS = {"eps": 1e-3, "beta1": 0.9, "beta2": 0.999, "momentum": 0.9, "eta": 0.001, "weight_decay": 0.0}


def look_up(table, bags, pooling):
    rows = table[bags.ids] if bags.weights is None else table[bags.ids] * bags.weights[:, None]
    if pooling == "sequence":
        return rows
    pooled = torch.stack([bag.sum(0) for bag in rows.split(bags.lengths.tolist())])
    if pooling == "mean":
        pooled = pooled / bags.lengths.clamp(min=1)[:, None]
    return pooled if bags.bag_of_sample is None else pooled[bags.bag_of_sample]


def norm(rows):
    return rows.norm(dim=1, keepdim=True)


def step_of(job, weight, gradient, state, number):
    """Returns what a step takes from each row, and the new state under the names that TorchRec gives it."""
    name, options = job.optimizer.name, DEFAULTS | job.options
    eps, beta1, beta2, decay = (options[key] for key in ("eps", "beta1", "beta2", "weight_decay"))
    mode = options["weight_decay_mode"].name if "weight_decay_mode" in options else "NONE"
    if name == "EXACT_SGD":
        return job.rate * gradient, {}
    if name == "LARS_SGD":
        trust = options["eta"] * norm(weight) / (norm(gradient) + decay * norm(weight))
        velocity = options["momentum"] * state["momentum1"] + job.rate * trust * (gradient + decay * weight)
        return velocity, {"momentum1": velocity}
    if name == "EXACT_ROWWISE_ADAGRAD" and mode == "L2":
        gradient = gradient + decay * weight
    squares = gradient.square().mean(1, keepdim=True) if "ROWWISE" in name else gradient.square()
    if "ADAGRAD" in name:
        total = state["momentum1"] + squares
        shrinkage = decay * weight if mode == "DECOUPLE" else 0
        return job.rate * (gradient / (total.sqrt() + eps) + shrinkage), {"momentum1": total}
    mean = beta1 * state["momentum1"] + (1 - beta1) * gradient
    variance = beta2 * state["exp_avg_sq"] + (1 - beta2) * squares
    direction = mean / (1 - beta1**number) / ((variance / (1 - beta2**number)).sqrt() + eps) + decay * weight
    trust = norm(weight) / norm(direction) if "LAMB" in name else 1
    return job.rate * trust * direction, {"momentum1": mean, "exp_avg_sq": variance}


def train_plain(job, weights, batch_of):
    """batch_of(step, rank) gives the bags of each feature."""
    weights = {table: weight.double() for table, weight in weights.items()}
    states = {table: collections.defaultdict(float) for table in weights}
    outputs = []
    for step in range(STEPS):
        leaves = {table: weight.clone().requires_grad_() for table, weight in weights.items()}
        named = {table: torch.zeros(len(weight), 1, dtype=torch.bool) for table, weight in weights.items()}
        for rank in range(RANKS):
            output = {}
            for feature, bags in batch_of(step, rank).items():
                output[feature] = look_up(leaves[TABLE_OF[feature]], bags, job.pooling_of(TABLE_OF[feature]))
                named[TABLE_OF[feature]][bags.ids] = TABLE_OF[feature] not in job.frozen
            (job.loss(output, step, rank) / RANKS).backward()
            if rank == dist.get_rank():
                outputs.append({feature: tensor.detach().float() for feature, tensor in output.items()})
        for table, state in states.items():  # only the rows that a batch names take a step
            change, new_state = step_of(job, weights[table], leaves[table].grad, state, step + 1)
            weights[table] -= torch.where(named[table], change, 0)
            state.update({key: torch.where(named[table], new_state[key], state[key]) for key in new_state})
    return {
        "outputs": outputs,
        "weights": {table: weight.float() for table, weight in weights.items()},
        "state": {
            f"{table}.{key}": tensor.squeeze(1).float()
            for table, state in states.items()
            for key, tensor in state.items()
        },
    }


def train_unsharded(**settings):
    job = Job(**settings)
    return train_plain(job, job.first_weights(), job.batch)
