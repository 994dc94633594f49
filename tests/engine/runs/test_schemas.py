"""A saved field changes only with a new version and a migration, and everything that was ever saved opens whole.

`pytest tests/engine/runs/test_schemas.py --record-schemas` records a version or a kind that has no record yet.
"""

import json
import zipfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest

from engine.compare.analysis.layers import MeanRelativeError
from engine.compare.recipe.sensitivity import Sensitivity
from engine.compare.running.isolation import IsolatedSequence
from engine.compare.running.replay import StoredRows
from engine.compare.running.state import ComparisonPlan, RowRange
from engine.compare.sources.capture_file import CAPTURE, Capture, read_capture
from engine.core import jsonio
from engine.core.catalogue import JOBS
from engine.core.checkpoint import PIECE, Pieces, Prefix
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.prior import storage as prior_folder
from engine.prior.method.codebook import Codebook
from engine.prior.method.prior import Fit
from engine.prior.method.router import Router
from engine.reader.evaluation.job import TriedQuestion
from engine.reader.layouts.reference import TrainingRecord
from engine.reader.scorecard.job import TimedCase
from engine.reader.training.data import TrainingData
from engine.reader.training.loop import TrainingState
from engine.runs.run_file import KINDS_WITHOUT_RUN_FILES, RUN, load_run
from tests import schemas
from tests.support import DATA, ROOT, read_json

SAVED, SCHEMAS = DATA / "saved", DATA / "schemas"
HOW_TO_CHANGE = """
Files that were saved with the recorded fields must keep opening, so a record is never edited. Undo the change, or:
1. raise the format's version, and add a migration to engine/core/migrations.py;
2. run `pytest tests/engine/runs/test_schemas.py --record-schemas`;
3. save a small fixture of each kind that changed, in tests/data/saved/FORMAT-vVERSION.
"""

# By format and version, the paths that the migration from that version renames. None is one that it drops or rewrites.
MOVED = {
    ("run", 1): {"result.findings[].is_weak": None, "result.contents.was_scanned": None},  # 0.1.0 ignored them too
}


@dataclass(frozen=True)
class Format:
    name: str
    root: str  # the key of the index that holds the value
    version: int
    migrations: tuple
    types: dict  # by kind
    first_version: int = 1

    def record_path(self, version):
        return SCHEMAS / f"{self.name}-v{version}.json"

    def root_of(self, kind):
        return "read" if (self.name, kind) == ("progress", "read") else self.root

    def schema(self, kind):
        return schemas.describe(self.types[kind], self.root_of(kind))


RESULTS = {job.kind: job.result_type for job in JOBS if job.kind not in KINDS_WITHOUT_RUN_FILES}
PIECES = {
    "inputs": dict[str, str],
    "outline": ComparisonPlan,
    "stretch": RowRange,
    "rows": StoredRows,
    "isolated": dict[int, IsolatedSequence],
    "departures": dict[int, list[MeanRelativeError]],
    "blocks": dict[int, MeanRelativeError],
    "estimates": dict[int, np.ndarray],
    "swaps": dict[int, np.ndarray],
    "sensitivity": Sensitivity,
    "prices": dict[int, dict[str, float]],
    "attempts": list[int],
    "questions": dict[int, TriedQuestion],
    "cases": dict[int, TimedCase],
    "material": TrainingData,
    "state": TrainingState,
    "read": dict[str, Prefix],  # a part of every other piece
}
PRIOR_FILES = {"fit": Fit, "codebook": Codebook, "router": Router}
FORMATS = (
    Format("run", "result", RUN.version, RUN.migrations, RESULTS),
    Format("capture", "capture", CAPTURE.version, CAPTURE.migrations, {"capture": Capture}),
    Format("progress", "value", PIECE.version, PIECE.migrations, PIECES),
    # Version 3 of a prior adds a file, and leaves the others as they were.
    Format("prior", "value", prior_folder.FORMAT_VERSION, (lambda index: None,), PRIOR_FILES, first_version=2),
    # Version 2 of a reader adds a key to the manifest, and its record has the fields of version 1.
    Format("reader", "value", TrainingRecord.version, (lambda index: None,), {"training": TrainingRecord}),
)
BY_NAME = {format.name: format for format in FORMATS}
each_format = pytest.mark.parametrize("format", FORMATS, ids=BY_NAME)


@dataclass(frozen=True)
class Fixture:
    """This is one saved value, as standard tools read it, with the way that the program opens it."""

    format: str
    version: int
    kind: str
    path: Path
    saved: object
    open: object


def index_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def open_prior(folder):
    return prior_folder.open_prior(folder, AuditLog(), Progress())


def find_fixtures():
    for path in sorted([*SAVED.rglob("*.ascope"), *ROOT.glob("resources/examples/*.ascope")]):
        index = index_of(path)
        yield Fixture("run", index["version"], index["kind"], path, index["result"], partial(load_run, path))
    for path in sorted(SAVED.rglob("*.capture")):
        index = index_of(path)
        yield Fixture("capture", index["version"], "capture", path, index["capture"], partial(read_capture, path))
    for path in sorted(SAVED.rglob("*.piece")):
        index, pieces, kind = index_of(path), Pieces(path.parent), path.stem.partition("-")[0]
        load = partial(pieces.load, path.stem, PIECES[kind])
        yield Fixture("progress", index["version"], kind, path, index["value"], load)
        if index.get("read"):
            load = partial(pieces._load_part, path.stem, "read", PIECES["read"])
            yield Fixture("progress", index["version"], "read", path, index["read"], load)
    for manifest in sorted(SAVED.rglob("prior-manifest.json")):
        for kind in (kind for kind in PRIOR_FILES if f"{kind}.json" in read_json(manifest)["files"]):
            path = manifest.with_name(f"{kind}.json")
            load = partial(lambda folder, part: getattr(open_prior(folder), part), path.parent, kind)
            yield Fixture("prior", read_json(manifest)["version"], kind, path, read_json(path), load)
    for path in sorted(SAVED.glob("reader-v*/training.json")):
        saved = read_json(path)
        yield Fixture(
            "reader", saved["version"], "training", path, saved, partial(jsonio.convert, saved, TrainingRecord, "")
        )


FIXTURES = list(find_fixtures())


def kinds_with_fixtures(format, version):
    found = (fixture for fixture in FIXTURES if (fixture.format, fixture.version) == (format.name, version))
    return {fixture.kind for fixture in found if fixture.path.is_relative_to(SAVED)}


def recorded(format, version):
    path = format.record_path(version)
    return read_json(path) if path.exists() else {}


def record_new_kinds(format):
    """A kind that has a fixture of this version is not new, even if its record has been deleted."""
    known = recorded(format, format.version)
    if new := format.types.keys() - known.keys() - kinds_with_fixtures(format, format.version):
        record = known | {kind: format.schema(kind) for kind in new}
        text = json.dumps(record, indent=1, sort_keys=True) + "\n"
        format.record_path(format.version).write_text(text, encoding="utf-8", newline="\n")


def values_by_path(value, path):
    """Gather every plain value. Those that lists hold at one path stay in their order."""
    found = defaultdict(list)

    def visit(value, path):
        if isinstance(value, dict) and value:
            for key, item in value.items():
                visit(item, f"{path}.{key}")
        elif isinstance(value, list | tuple):
            found[path].append(f"{len(value)} items")
            for item in value:
                visit(item, path + "[]")
        else:
            found[path].append(value)

    visit(value, path)
    return found


def path_after(format, versions, path):
    for version in versions:
        for old, new in MOVED.get((format.name, version), {}).items():
            if path == old or path.startswith((old + ".", old + "[")):
                if new is None:
                    return None
                path = new + path.removeprefix(old)
                break
    return path


def lost_paths(format, versions, before, after):
    """List the paths whose values the migrations from these versions did not bring through."""
    moves = {path: path_after(format, versions, path) for path in before}
    return [old for old, new in moves.items() if new is not None and before[old] != after.get(new)]


@each_format
def test_the_saved_fields_are_the_recorded_ones(format, request):
    if request.config.getoption("record_schemas"):
        record_new_kinds(format)
    record, name = recorded(format, format.version), format.record_path(format.version).name
    if unrecorded := sorted(format.types.keys() - record.keys()):
        pytest.fail(
            f"{name} has no schema of {unrecorded}. If they or the version are new, run this test with "
            "--record-schemas before adding their fixtures. Otherwise restore the record."
        )
    changes = [f"{kind}: it is no longer saved or opened" for kind in record if kind not in format.types]
    for kind in format.types:
        changes += [f"{kind}: {line}" for line in schemas.differences(record[kind], format.schema(kind))]
    if changes:
        pytest.fail("\n".join([f"The saved fields differ from {name}.", *changes, HOW_TO_CHANGE]))


@each_format
def test_each_version_has_its_migration_record_and_fixtures(format):
    versions = range(format.first_version, format.version + 1)
    assert len(format.migrations) == len(versions) - 1, "Each new version needs one migration." + HOW_TO_CHANGE
    assert set(SCHEMAS.glob(f"{format.name}-v*.json")) == set(map(format.record_path, versions)), HOW_TO_CHANGE
    for version in versions:
        before, present = recorded(format, version - 1), kinds_with_fixtures(format, version)
        changed = {kind for kind, schema in recorded(format, version).items() if schema != before.get(kind)}
        assert present, f"Save a fixture in tests/data/saved/{format.name}-v{version}."
        assert not changed - present, f"Save a fixture of each in tests/data/saved/{format.name}-v{version}."


@pytest.mark.parametrize("format", [format for format in FORMATS if format.migrations], ids=lambda format: format.name)
def test_each_migration_leads_from_one_recorded_schema_to_the_next(format):
    faults = set()
    steps = pairwise(range(format.first_version, format.version + 1))
    for (old, new), migrate in zip(steps, format.migrations, strict=True):
        for kind, schema in recorded(format, old).items():
            root, target = format.root_of(kind), recorded(format, new)[kind]
            for sample in schemas.samples(schema, root):
                migrate(index := {"kind": kind, root: deepcopy(sample)})
                lost = lost_paths(format, [old], values_by_path(sample, root), values_by_path(index[root], root))
                lines = [*schemas.misfits(index[root], target, root), *(f"{path} is lost" for path in lost)]
                faults |= {f"{kind}, from version {old}: {line}" for line in lines}
    if faults:
        pytest.fail(
            "\n".join(["Correct the migration. If it means to move a value, say so in MOVED.", *sorted(faults)])
        )


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda it: f"{it.path.relative_to(ROOT).as_posix()}:{it.kind}")
def test_a_fixture_opens_whole(fixture):
    format = BY_NAME[fixture.format]
    root = format.root_of(fixture.kind)
    sets = [path + "[]" for path, words in format.schema(fixture.kind).items() if "set" in words.split(schemas.OR)]

    def fingerprint(array):
        return f"{array.dtype} {array.shape} {array.tobytes().hex()}"

    def comparable(value, arrays):
        found = values_by_path(value, root)
        for path, values in found.items():
            values[:] = [arrays.pop(value, value) if isinstance(value, str) else value for value in values]
            if path in sets:
                values.sort(key=repr)
        assert not arrays, "The index does not name these arrays."
        return found

    arrays = {}
    if zipfile.is_zipfile(fixture.path) and fixture.kind != "read":
        with np.load(fixture.path) as members:
            arrays = {f"{name}.npy": fingerprint(members[name]) for name in members if name.startswith("arrays/")}
    opened = msgspec.to_builtins(fixture.open(), enc_hook=fingerprint, str_keys=True)
    versions = range(fixture.version, format.version)
    assert lost_paths(format, versions, comparable(fixture.saved, arrays), comparable(opened, {})) == []


@pytest.mark.parametrize("folder", ["prior-v2", "prior-v2-released"])
def test_the_tensors_of_a_prior_folder_open_whole(folder, tmp_path):
    prior_folder.write_prior(open_prior(SAVED / folder), tmp_path / "again", force=False)
    for name in (prior_folder.PREDICTOR, prior_folder.RUNS, prior_folder.NETWORKS):
        assert (tmp_path / "again" / name).read_bytes() == (SAVED / folder / name).read_bytes()


def test_a_run_of_version_1_is_given_what_its_program_meant():
    comparison, check, ranking = (
        load_run(SAVED / f"run-v1/released/{kind}.ascope") for kind in ("comparison", "check", "ranking")
    )
    assert comparison.allows_for_tail is False
    assert {check.settings.repeats, check.history.repeats, ranking.prior.fit.settings.repeats} == {"sum"}
    columns = load_run(SAVED / "run-v1/comparison.ascope").candidates[0].columns
    assert columns.nonfinite_cause.tolist() == [0] * len(columns.kl)


def resaved(path, folder, edit):
    """Copy a run file with its index edited, and with a checksum that is right."""
    edit(index := index_of(path))
    with RUN.write(copy := folder / path.name, index, force=False) as writer, zipfile.ZipFile(path) as archive:
        for name in archive.namelist()[1:]:
            with writer.member(name) as member:
                member.write(archive.read(name))
    return copy


@pytest.mark.parametrize("folder", ["run-v1/released", "run-v2/every-kind", "run-v3/every-field"])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda trial: trial.pop("effects"), "`effects` is missing at `$.trials[...]`"),
        (lambda trial: trial["query"]["documents"][-1].pop("title"), "`title` is missing"),
        (lambda trial: next(iter(trial["attempts"].values())).update(f2=1), "`f2` is unknown"),
    ],
)
def test_a_field_never_takes_a_default_and_a_key_is_never_ignored(tmp_path, folder, edit, words):
    path = resaved(SAVED / folder / "evaluation.ascope", tmp_path, lambda index: edit(index["result"]["trials"][0]))
    with pytest.raises(AnchorscopeError, match="cannot be decoded") as refusal:
        load_run(path)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": 0}, "cannot be decoded"), ({"kind": "other"}, "does not know"), ({"kind": "seal"}, "does not know")],
)
def test_a_version_or_kind_that_no_release_opened_is_refused(tmp_path, change, words):
    with pytest.raises(AnchorscopeError, match=words):
        load_run(resaved(SAVED / "run-v1/diff.ascope", tmp_path, lambda index: index.update(change)))


def test_recording_adds_a_new_version_and_never_replaces_a_record(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SCHEMAS", tmp_path)
    record_new_kinds(current := BY_NAME["capture"])
    assert recorded(current, current.version) == {}
    record_new_kinds(later := replace(current, version=current.version + 1))
    record_new_kinds(replace(later, types={"capture": Prefix}))
    assert recorded(later, later.version) == {"capture": current.schema("capture")}
