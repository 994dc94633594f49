"""Invented journals whose truth is known, and tampered priors."""

import numpy as np

from engine.core import jsonio
from engine.core.hashing import hash_bytes, hash_content
from engine.prior.graphs import collection_protocol
from tests.support import read_json

TEAMS = [{"n": 4, "edges": [list(edge) for edge in graph.edges]} for graph in collection_protocol(4)]


def invented_runs(tasks, *, planted, seed=0, teams=3, width=8):
    """Tasks of three kinds, each run under every team.

    If `planted`, each kind has a team that solves 9 in 10 where the others solve 3. If not, all solve half.
    """
    random = np.random.default_rng(seed)
    centres = random.normal(size=(3, width))
    records = []
    for task, kind in enumerate(random.integers(3, size=tasks)):
        query = (centres[kind] + 0.4 * random.normal(size=width)).round(5).tolist()
        for team in range(teams):
            chance = (0.9 if team == kind else 0.3) if planted else 0.5
            record = {
                "task_id": f"t{task}",
                "kind": int(kind),
                "topology": TEAMS[team],
                "utility": int(random.random() < chance),
            }
            records.append(record | {"tokens": int(random.integers(800, 1200))} | ({} if team else {"query": query}))
    return records


def priced_runs(tasks, chances, costs, *, seed=0, width=16):
    """Tasks of as many kinds as `chances` has rows, each run under every model. One kind is noise.

    A row gives each model's chance to solve that kind, and `costs` gives each model's name and price.
    """
    random = np.random.default_rng(seed)
    centres, records = random.normal(size=(len(chances), width)), []
    for task, kind in enumerate(random.integers(len(chances), size=tasks).tolist()):
        query = (centres[kind] + 0.5 * random.normal(size=width)).round(4).tolist()
        for (name, cost), chance in zip(costs.items(), chances[kind], strict=True):
            record = {"task_id": f"t{task}", "kind": kind, "topology": name, "utility": int(random.random() < chance)}
            records.append(record | {"cost": cost, "cost_unit": "USD", "query": query})
    return records


def reseal(folder):
    """Make a fitted folder's manifest match its files again."""
    manifest = read_json(folder / "prior-manifest.json")
    del manifest["sha256"]
    manifest["files"] = {name: hash_bytes((folder / name).read_bytes()) for name in manifest["files"]}
    (folder / "prior-manifest.json").write_bytes(
        jsonio.dumps(manifest | {"sha256": hash_content(manifest)}).encode() + b"\n"
    )
