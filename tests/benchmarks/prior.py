"""Selecting one graph against the same steps in eager torch, and fitting ten times the tasks."""

import json
import math
from functools import partial

import numpy as np
import torch

from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.prior import Selector, collection_protocol
from engine.prior.method.settings import Settings
from engine.prior.ranking.fit import FitRequest, fit
from engine.prior.storage import open_prior
from tests.benchmarks.measure import Figure, best_seconds, program_cost

WIDTH, QUERIES = 384, 500
PAPER_TASKS, TASKS = 50, 2000


def write_journal(path, tasks):
    """Six runs a task, and six kinds of task, each with a graph that suits it."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(6, WIDTH))
    graphs = [{"n": 4, "edges": graph.edges} for graph in collection_protocol(4)]
    with path.open("w") as file:
        for task, kind in enumerate(random.integers(6, size=tasks)):
            query = {"query": (centres[kind] + random.normal(size=WIDTH)).round(6).tolist()}
            for team, graph in enumerate(graphs):
                utility, tokens = int(random.random() < 0.3 + 0.6 * (team == kind)), int(random.integers(500, 1500))
                record = {"task_id": f"t{task}", "topology": graph, "utility": utility, "tokens": tokens}
                file.write(json.dumps(record | ({} if team else query)) + "\n")
    return centres


def opened(folder):
    return open_prior(folder, AuditLog(), Progress())


def eager_selector(prior, head):
    """Each step as one torch call, in float32, with no gradients and nothing left to convert."""

    def module(network):
        layers = []
        for weight, bias in zip(network.weights, network.biases, strict=True):
            layer = torch.nn.Linear(*weight.shape)
            layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
            layers += [layer, torch.nn.ReLU()]
        return torch.nn.Sequential(*layers[:-1]).eval()

    mlp, proxy, graphs = module(prior.networks.mlp), module(prior.networks.proxy), torch.tensor(prior.code_features)
    anchors, targets = torch.tensor(prior.predictor.directions), torch.tensor(prior.predictor.soft_targets)
    temperature, cost_weight = prior.predictor.temperature, prior.settings.cost_weight

    def choose(query):
        direction = query / query.norm()
        shares = (
            mlp(direction).softmax(0) if head == "mlp" else (temperature * (anchors @ direction)).softmax(0) @ targets
        )
        codes = shares.topk(5).indices
        estimates = proxy(torch.cat([graphs[codes], direction.expand(5, -1)], dim=1))
        return int(codes[(estimates[:, 0] - cost_weight * estimates[:, 1]).argmax()])

    return choose


def selecting(scratch, tasks):
    centres = write_journal(journal := scratch / f"{tasks}.jsonl", tasks)
    fit(FitRequest(journal, folder := scratch / f"selector-{tasks}", selector=True), Progress())
    random = np.random.default_rng(1)
    queries = list(
        (centres[random.integers(6, size=QUERIES)] + random.normal(size=(QUERIES, WIDTH))).astype(np.float32)
    )
    tensors = list(map(torch.tensor, queries))
    for head in ("mlp", "kernel"):
        selector = Selector(folder, head=head)
        eager = eager_selector(opened(folder), head)
        with torch.inference_mode():
            differing = sum(selector.choose(a).code != eager(b) for a, b in zip(queries, tensors, strict=True))
            ours, peer = best_seconds(partial(each, selector.choose, queries), partial(each, eager, tensors), rounds=15)
        name = f"Selecting with the {head} head from {tasks:,} tasks"
        detail = f"{ours / QUERIES * 1e6:.0f} against {peer / QUERIES * 1e6:.0f} µs"
        yield Figure(f"{name}, times faster than eager torch", peer / ours, at_least=3, detail=detail)
        yield Figure(f"{name}, choices of {QUERIES} that differ", differing, at_most=0)


def each(choose, queries):
    for query in queries:
        choose(query)


def fitting(scratch, head):
    """Time is measured in this process, so that start-up cannot flatter it. Memory is what a tiny fit does not need."""
    journals = [scratch / f"{tasks}.jsonl" for tasks in (PAPER_TASKS, TASKS, 10 * TASKS)]
    requests = [FitRequest(journal, scratch / "out", Settings(head=head), force=True) for journal in journals[1:]]
    few, many = best_seconds(
        *(partial(fit, request, Progress()) for request in requests), rounds=1 if head == "mlp" else 3
    )
    name = f"Fitting ten times the tasks with --head {head}"
    yield Figure(f"{name}, times the time", many / few, at_most=12, detail=f"{many:.1f} against {few:.2f} s")
    idle, small, large = (
        program_cost("prior", "fit", journal, "--out", scratch / "out", "--head", head, "--force")[1] / 1e6
        for journal in journals
    )
    ratio = (large - idle) / (small - idle) if small > idle else math.inf
    detail = f"{large:.0f} against {small:.0f} MB at the peak, of which {idle:.0f} is there for {PAPER_TASKS} tasks"
    yield Figure(f"{name}, times the memory", large / small, at_most=12, detail=f"{detail}; {ratio:.1f} without that")


def run(scratch):
    for tasks in (PAPER_TASKS, 300, TASKS):
        yield from selecting(scratch, tasks)
    write_journal(scratch / f"{10 * TASKS}.jsonl", 10 * TASKS)
    for head in ("kernel", "mlp"):
        yield from fitting(scratch, head)
