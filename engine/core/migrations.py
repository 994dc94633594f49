"""Migrations bring run files, captures and saved progress of earlier versions up to date.

Each function changes the JSON index of a file in place, from one version to the next. It spells out its values and
uses no class of the program, because the classes go on changing while the old files stay as they are.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

Index = dict[str, Any]
Migration = Callable[[Index], None]

EMPTY_ARRAY = ""  # the name of an array that a migration adds, which has no member in the file


def _objects(value: Any, path: str) -> list[dict[str, Any]]:
    """Find the objects at a path of keys, through any lists and nulls. The key `*` stands for every key."""
    if isinstance(value, list):
        return [found for item in value for found in _objects(item, path)]
    if not isinstance(value, dict):
        return []
    if not path:
        return [value]
    key, _, rest = path.partition(".")
    return _objects(list(value.values()) if key == "*" else value.get(key), rest)


def _add(value: Any, path: str, **fields: object) -> None:
    for found in _objects(value, path):
        for key, default in fields.items():
            found.setdefault(key, copy(default))


def _remove(value: Any, path: str, key: str) -> None:
    for found in _objects(value, path):
        found.pop(key, None)


def _run_1_to_2(index: Index) -> None:
    kind, result = index["kind"], index["result"]
    _remove(result, "findings", "is_weak")  # these two were saved only before release 0.1.0
    _remove(result, "contents", "was_scanned")
    match kind:
        case "audit":
            _add(result, "", doubts=[])
            _add(result, "contents", left_out_by="", lesser_gaps=[])
        case "comparison":
            _add(result, "", start_token=None, allows_for_tail=False)
            _add(result, "candidates", mismatches=[], checked=[])
            _add(result, "candidates.aggregate", padding_row_count=0)
            _add(result, "gate", accept=[])
            _add(result, "gate.checks", mean=None, accepted=False)
        case "ranking":
            _add(result, "prior.fit", embedder_prompt=None)
            _add(result, "prior.fit.settings", repeats="sum")
        case "check":
            _add(result, "settings", repeats="sum")
            _add(result, "history", repeats="sum")


def _run_2_to_3(index: Index) -> None:
    """Version 3 has no new fields, but it always holds them all.

    A file of version 1 or 2 lacks the fields that are newer than the run or the prior folder that it was made from.
    """
    _run_1_to_2(index)
    kind, result = index["kind"], index["result"]
    match kind:
        case "audit":
            _add(result, "", contents=None)
            _add(result, "contents", has_only_bare_weights=False, pinned="", is_closed=False, may_lack_files=False)
        case "comparison":
            _add(result, "", noise_floor=None, reference_model=None, planned_row_count=None, reference_size_bytes=None)
            _add(result, "candidates", accuracy="exact", covered_mass=None, largest_left_out=0.0)
            _add(result, "candidates", size_bytes=None, model=None, layers=None)
            _add(result, "candidates.columns", nonfinite_cause=EMPTY_ARRAY)
            _add(result, "candidates.trajectories", reference_margin=None, candidate_margin=None)
            _add(result, "candidates.layers.*", worst_row=None)
        case "drift":
            _add(result, "profile.*", worst_row=None)
        case "answers":
            _add(result, "", search=None, documents_were_chosen=False)
            _add(result, "readings", effects=None, plain=None, diagnosis=None)
        case "training":
            _add(result, "", batch=1)
        case "ranking":
            _add(result, "", head=None)
            _add(result, "prior", runs=None, networks=None)
            _add(result, "prior.fit", embedder_sha256=None, cost_unit="tokens", teams=[], team_names=[], epochs={})
            _add(result, "prior.fit.settings", head="kernel", seed=0)
        case "check":
            _add(result, "", queries=None, dependence=None)


def _run_3_to_4(index: Index) -> None:
    _add(index, "result.provenance", dtype=None)


def _run_4_to_5(index: Index) -> None:
    if index["kind"] == "answers":
        result = index["result"]
        _add(result, "", has_markers=True)
        _add(result, "readings", arm="r2ag", evidence=[], least_score=None, read=[], attribution=None)
        for reading in _objects(result, "readings"):
            _add(reading, "plain", r2ag_answer=reading["anchor"])


def _run_5_to_6(index: Index) -> None:
    if index["kind"] == "comparison":
        result = index["result"]
        _add(result, "", size_limit_bytes=None, cases=[], branches=[])
        _add(result, "layout", sets=[])
        _add(result, "candidates", storage=None)
        for model in ("reference_model", "candidates.model"):
            _add(result, model, sha256="")


def _run_6_to_7(index: Index) -> None:
    if index["kind"] == "comparison":
        _add(index, "result", prices=None)
        _add(index, "result.candidates", tensors=None)


def _run_7_to_8(index: Index) -> None:
    if index["kind"] == "comparison":
        _add(index, "result", execution=None)


def _run_8_to_9(index: Index) -> None:
    match index["kind"]:
        case "check":
            _add(index, "result", frontier=None)
        case "ranking":
            _add(index, "result.prior", router=None)


def _run_9_to_10(index: Index) -> None:
    match index["kind"]:
        case "comparison":
            _add(index, "result.execution", threads=None)
        case "audit":
            _add(index, "result.contents", origin="", adapter=None)
        case "diff":
            _add(index, "result", origins=["", ""], adapters=[None, None])


def _capture_1_to_2(index: Index) -> None:
    _add(index, "capture", conventions=None)


def _capture_2_to_3(index: Index) -> None:
    _add(index, "capture.provenance", dtype=None)


def _capture_3_to_4(index: Index) -> None:
    _add(index, "capture.layout", sets=[])


def _progress_1_to_2(index: Index) -> None:
    match index["kind"]:
        case "outline":
            _add(index, "value", findings={}, start_token=None)
        case "stretch":
            _add(index, "value.rows.*.columns", nonfinite_cause=EMPTY_ARRAY)  # as saved before release 0.1.0


def _progress_2_to_3(index: Index) -> None:
    match index["kind"]:
        case "outline":
            _add(index, "value.provenance", dtype=None)
        case "isolated":
            _add(index, "value.*", reference_is_broken=False)


def _progress_3_to_4(index: Index) -> None:
    match index["kind"]:
        case "material":
            _add(index, "value", shown=[])


def _progress_4_to_5(index: Index) -> None:
    match index["kind"]:
        case "outline":
            _add(index, "value.layout", sets=[])
            _add(index, "value.models", sha256="")
        case "stretch":
            _add(index, "value.notes.facts.*", storage=None)


def unfinished_1_to_2(request: Index) -> None:
    """A request of version 1 has at most one text or one file of chats, and no prompts but a file of them."""
    for rows in _objects(request, "rows"):
        rows |= {key: [rows[key]] if rows.get(key) else [] for key in ("text", "chat")}
    if "candidates" in request:
        request["asked"] = {"prompts": request.pop("prompts", None)}


# In each, the first leads from version 1 to 2, the second from 2 to 3, and so on.
RUN_MIGRATIONS = (
    _run_1_to_2,
    _run_2_to_3,
    _run_3_to_4,
    _run_4_to_5,
    _run_5_to_6,
    _run_6_to_7,
    _run_7_to_8,
    _run_8_to_9,
    _run_9_to_10,
)
CAPTURE_MIGRATIONS = (_capture_1_to_2, _capture_2_to_3, _capture_3_to_4)
PROGRESS_MIGRATIONS = (_progress_1_to_2, _progress_2_to_3, _progress_3_to_4, _progress_4_to_5)
