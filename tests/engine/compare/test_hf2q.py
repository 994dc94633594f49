import hashlib
import json
import math
import re
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.core.progress import Progress
from engine.hf2q import canonical, documents, schema
from tests.support import DATA, flip_byte, read_json, shared

EXPECTED = read_json(DATA / "synthetic-evidence-expected.json")
FILES = [
    "reference-input.json",
    "native-target-receipt.json",
    "external-evidence.json",
    "native-target.bin",
    "external-target.bin",
]
IDENTITY = ("--commit", "a" * 40, "--completion-sha256", "b" * 64)


def audit(path):
    return run_audit(AuditRequest(path), Progress())


def failed_subjects(path):
    return {finding.subject for finding in audit(path).findings if finding.status == "failed"}


def reseal(path, edit):
    """Change a document and give it a true self-hash again, as anyone could."""
    document, kind = read_json(path), documents.identify(path)
    edit(document)
    path.write_bytes(canonical.file_bytes(canonical.seal(kind, **document)))


def fold_into_summary(folder):
    parts = {name: read_json(folder / name) for name in FILES[:2]}
    plan, receipt = parts[FILES[0]]["prediction_plan"], parts[FILES[1]]
    summary = {
        "note": "ignored",
        "structural_target_receipt": receipt,
        "reference_input": parts[FILES[0]],
        "profile": "qwen38_source_teacher_canary_v1",
        "executed": True,
        "hf2q_git_commit": "c" * 40,
        "evaluation_split": plan["evaluation_split"],
        "prediction_plan_sha256": plan["manifest_sha256"],
        "target_artifact_sha256": receipt["target_artifact"]["sha256"],
        "completion_receipt_sha256": "d" * 64,
    }
    for name in parts:
        (folder / name).unlink()
    (folder / "summary.json").write_text(json.dumps(summary, indent=1))


@pytest.fixture
def receipt(cli, evidence):
    cli.json("compare", evidence, "--receipt", evidence / "receipt.json", *IDENTITY)
    return evidence / "receipt.json"


@pytest.fixture
def real(tmp_path):
    return shutil.copytree(shared("hf2q"), tmp_path / "real", copy_function=shutil.copyfile)


def test_the_synthetic_set_gives_the_expected_rows_under_any_file_names(cli, evidence):
    for number, name in enumerate(FILES):
        (evidence / name).rename(evidence / f"é {9 - number}")
    [candidate] = cli.json("compare", evidence, "--rows")["candidates"]
    for row, expected in zip(candidate["rows"], EXPECTED["rows"], strict=True):
        assert row == expected | {
            "kl_reference_to_native": pytest.approx(expected["kl_reference_to_native"], abs=1e-12)
        }
    assert {key: candidate["aggregate"][key] for key in EXPECTED["aggregate"]} == pytest.approx(
        EXPECTED["aggregate"], abs=1e-12
    )
    assert candidate["trajectories"] == EXPECTED["trajectories"]


def test_a_whole_set_verifies_with_nothing_left_unchecked(receipt):
    result = audit(receipt.parent)
    assert result.verdict == "verified"
    assert {finding.status for finding in result.findings} == {"ok"}
    assert {link.status for link in result.links} == {"confirmed"}


@pytest.mark.parametrize("name", [*FILES, "receipt.json"])
def test_any_changed_byte_fails_the_audit_and_names_the_file(receipt, name):
    path = receipt.parent / name
    original = path.read_bytes()
    for offset in (0, 1, 20, 31, -2, -1, *np.random.default_rng(0).integers(len(original), size=25)):
        flip_byte(path, offset)
        assert name in failed_subjects(receipt.parent), offset
        path.write_bytes(original)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
def test_a_cut_file_fails_the_audit_and_stops_the_comparison(cli, evidence, name, share):
    data = (evidence / name).read_bytes()
    (evidence / name).write_bytes(data[: int(len(data) * share)])
    assert name in failed_subjects(evidence)
    assert name in cli.refusal("compare", evidence, "--out", "run")
    assert not (evidence.parent / "run").exists()


def test_a_changed_logit_shows_the_expected_hash_beside_the_found_one(evidence):
    path = evidence / "external-target.bin"
    before = hashlib.sha256(path.read_bytes()).hexdigest()
    flip_byte(path, 90)
    result = audit(evidence)
    assert (result.findings[0].expected, result.findings[0].found) == (
        before,
        hashlib.sha256(path.read_bytes()).hexdigest(),
    )
    assert [link.target for link in result.links if link.status == "broken"] == [path.name]


def test_missing_and_extra_files_are_reported_as_not_checked(cli, evidence):
    (evidence / "native-target.bin").unlink()
    (evidence / "notes.txt").write_text("mine")
    messages = [
        f"{finding.subject} {finding.message}"
        for finding in audit(evidence).findings
        if finding.status == "not_checked"
    ]
    assert len(messages) == 2
    assert "notes.txt" in messages[0]
    assert "native target file" in messages[1]
    assert "the native target file is missing" in audit(evidence).summary().headline
    assert "one target file" in cli.refusal("compare", evidence)


def test_a_link_is_refused_and_not_followed(evidence, tmp_path):
    (evidence / "native-target.bin").rename(tmp_path / "outside")
    (evidence / "native-target.bin").symlink_to(tmp_path / "outside")
    assert failed_subjects(evidence) == {"native-target.bin"}


def test_a_target_file_alone_is_unverified_and_may_not_hold_infinities(cli, evidence):
    path = evidence / "native-target.bin"
    assert cli.json("audit", path, status=3)["verdict"] == "unverified"
    path.write_bytes(path.read_bytes()[:-4] + struct.pack("<f", -math.inf))
    assert "infinity" in cli.json("audit", path, status=1)["findings"][0]["message"]


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        (FILES[0], lambda d: d["examples"][0]["token_ids"].reverse(), "token_ids_sha256"),
        (FILES[0], lambda d: d["target_limits"].update(max_prediction_rows=3), "max_prediction_rows"),
        (FILES[1], lambda d: d["rows"][3].update(argmax_token_id=199), "argmax_token_id"),
        (FILES[1], lambda d: d["rows"][2]["top_k"].reverse(), "top_k"),
        (
            FILES[1],
            lambda d: d["rows"][2].update(logsumexp_f64_bits=d["rows"][2]["logsumexp_f64_bits"] + 2**24),
            "log-sum-exp",
        ),
        (FILES[1], lambda d: d["rows"][2].update(stable_id="other"), "stable_id"),
        (FILES[2], lambda d: d["greedy_trajectories"].pop(), "number of trajectories"),
        (FILES[2], lambda d: d["greedy_trajectories"][0]["token_ids"].reverse(), "hash of trajectory"),
        (FILES[2], lambda d: d["implementation"].update(cache_enabled=False), "cache_enabled"),
        ("receipt.json", lambda d: d["aggregate"].update(max_abs_point_ordinal=6), "max_abs_point_ordinal"),
        ("receipt.json", lambda d: d["rows"][4].update(top1_match=True), "top1_match"),
        ("receipt.json", lambda d: d["rows"][2].update(max_abs=0.5), "Row 2: max_abs"),
        ("receipt.json", lambda d: d["trajectories"][1].update(first_divergence_index=20), "first_divergence_index"),
    ],
)
def test_a_resealed_lie_is_caught_by_recomputing(receipt, name, edit, cause):
    reseal(receipt.parent / name, edit)
    failures = [finding for finding in audit(receipt.parent).findings if finding.status == "failed"]
    assert any(finding.subject == name and cause in finding.message for finding in failures), failures


def test_a_log_sum_exp_off_in_its_last_bit_is_accepted_and_mentioned(evidence):
    reseal(
        evidence / FILES[1], lambda d: d["rows"][2].update(logsumexp_f64_bits=d["rows"][2]["logsumexp_f64_bits"] + 9)
    )
    result = audit(evidence)
    assert result.verdict == "verified"
    assert any("not bit for bit" in finding.message for finding in result.findings)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"schema_version":1', b'"schema_version":1.0'),
        (b'"schema_version":1', b'"schema_version":true'),
        (b'"schema_version":1', b'"schema_version":1,"schema_version":1'),
        (b'"schema_version":1', b'"schema_version":1,"more":1'),
        (b'"dwq":false', b'"dwq":0'),
        (b'"dwq":false,', b""),
    ],
)
def test_documents_are_read_strictly(evidence, old, new):
    path = evidence / "external-evidence.json"
    path.write_bytes(path.read_bytes().replace(old, new))
    assert audit(path).verdict == "failed"


def test_a_saved_receipt_keeps_verifying_and_a_newer_one_is_named_as_that(evidence):
    path = shutil.copyfile(DATA / "saved/receipt-v1/receipt.json", evidence / "receipt.json")
    assert {finding.status for finding in audit(evidence).findings} == {"ok"}
    path.write_bytes(path.read_bytes().replace(b'"schema_version":1', b'"schema_version":2'))
    assert audit(path).findings[0].message == "It has schema version 2, and version 1 is known."


def test_layout_matters_only_in_a_comparison_receipt(receipt):
    for path, verdict in ((receipt.parent / FILES[2], "verified"), (receipt, "failed")):
        path.write_text(json.dumps(read_json(path), indent=2))
        assert audit(path).verdict == verdict


def test_a_receipt_with_converted_line_endings_says_so(receipt):
    receipt.write_bytes(receipt.read_bytes().replace(b"\n", b"\r\n"))
    assert "only in its line endings" in audit(receipt).findings[0].message


def test_a_receipt_has_hf2qs_bytes_and_hf2qs_last_digits(receipt):
    data = receipt.read_bytes()
    body, _, digest = data.removesuffix(b'"}\n').rpartition(b',"comparison_receipt_sha256":"')
    assert hashlib.sha256(body + b"}").hexdigest().encode() == digest
    assert re.search(rb":0\.0000[1-9]", data)
    assert re.search(rb"e-[6-9],", data)
    assert "é".encode() in data

    def log_softmax(name, row):
        logits = struct.unpack_from("<257f", (receipt.parent / name).read_bytes(), 90 + row * 1088)
        total = 0.0
        for logit in logits:
            total += math.exp(logit - max(logits))
        return [logit - (max(logits) + math.log(total)) for logit in logits]

    for row, recorded in enumerate(read_json(receipt)["rows"]):
        kl = 0.0
        for a, b in zip(log_softmax(FILES[4], row), log_softmax(FILES[3], row), strict=True):
            kl += math.exp(a) * (a - b)
        assert recorded["kl_reference_to_native"] == max(kl, 0)


def test_a_receipts_hashes_come_from_the_summary_and_are_never_invented(cli, evidence):
    assert "--completion-sha256" in cli.refusal("compare", evidence, "--receipt", "r.json", *IDENTITY[:2])
    fold_into_summary(evidence)
    assert "differs" in cli.refusal("compare", evidence, "--receipt", "r.json", *IDENTITY)
    cli.json("compare", evidence, "--receipt", evidence / "r.json", *IDENTITY[:2])
    assert read_json(evidence / "r.json")["native_completion_receipt_sha256"] == "d" * 64
    assert audit(evidence).verdict == "verified"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0, "0.0"),
        (5.0, "5.0"),
        (1e-4, "0.0001"),
        (3.75e-5, "0.0000375"),
        (9.999e-6, "9.999e-6"),
        (1.25e-10, "1.25e-10"),
        (1e15, "1000000000000000.0"),
        (1e16, "1e+16"),
    ],
)
def test_floats_are_spelled_as_serde_json_does(value, text):
    assert canonical.spell_float(value) == text


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_reads_back(value):
    assert json.loads(canonical.spell_float(value)) == value


def test_the_real_evidence_verifies_and_rewrites_byte_for_byte(real):
    result = audit(real)
    assert result.verdict == "verified"
    assert sum(link.status == "confirmed" for link in result.links) == 6
    for path in real.glob("*.json"):
        assert canonical.file_bytes(documents.read_sound(path, documents.identify(path))) == path.read_bytes()


def test_real_thresholds_are_bound_by_the_gate_and_by_their_derivation(real):
    path = real / "acceptance-thresholds.json"
    assert audit(path).verdict == "unverified"
    path.write_bytes(path.read_bytes().replace(b":0.12,", b":0.13,"))
    messages = [finding.message for finding in audit(real).findings if finding.status == "failed"]
    assert any("acceptance-quality-gate.json records" in message for message in messages)
    assert any("max_row_kl_reference_to_native" in message for message in messages)


def test_the_real_gate_is_made_again_byte_for_byte_and_only_for_a_pass(cli, real, tmp_path):
    thresholds = ("--gate", real / "acceptance-thresholds.json", "--receipt", tmp_path / "gate.json")
    assert not cli.json("gate", real / "calibration-reference-comparison.json", *thresholds, status=1)["gate"]["passed"]
    assert not (tmp_path / "gate.json").exists()
    cli.json("gate", real / "acceptance-reference-comparison.json", *thresholds)
    assert (tmp_path / "gate.json").read_bytes() == (real / "acceptance-quality-gate.json").read_bytes()


def test_a_gate_that_misreports_its_evaluation_fails(real):
    path = real / "acceptance-quality-gate.json"
    reseal(path, lambda gate: gate["thresholds"].update(max_abs=3.0))
    assert "max_abs_passed" in audit(path).findings[0].message


def test_a_real_receipt_plots_its_own_numbers_and_says_so(cli, real):
    path = real / "calibration-reference-comparison.json"
    output = cli.json("compare", path, "--rows")
    assert output["candidates"][0]["rows"] == read_json(path)["rows"]
    assert "own numbers" in output["warnings"][0]
    assert documents.identify(path) is schema.ComparisonReceipt
