import json
import shlex

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.prior import graphs
from engine.prior.graphs import Graph
from engine.prior.journal import read_journal
from engine.prior.method.codebook import Codebook
from engine.prior.method.heads import Predictor, fit_predictor
from engine.prior.method.settings import Settings
from engine.prior.predictor_file import dump_predictor, parse_predictor
from engine.prior.ranking.predict import PredictRequest, predict
from tests.support import GOLDEN, read_json, read_lines, shared, write_lines

RECORDS = read_lines(GOLDEN / "records.jsonl")
PREDICTOR = read_json(GOLDEN / "predictor.json")
JOURNAL = read_journal(GOLDEN / "records.jsonl", Progress())
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def fitted(settings):
    return fit_predictor(JOURNAL.history, JOURNAL.directions(), Codebook.from_history(JOURNAL.history, 16), settings)


def ranking_of(result):
    return {key: result[key] for key in ("prior", "top_codes")}


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_records_give_the_golden_codes_and_rewards():
    history, expected = JOURNAL.history, read_json(GOLDEN / "fit_expected.json")
    assert list(history.task_ids) == expected["task_order"]
    assert Codebook.from_history(history, 16).run_codes(history).tolist() == expected["record_code"]
    assert history.relative_cost == pytest.approx(expected["normalized_tokens"], abs=1e-8)
    assert history.rewards(0.1) == pytest.approx(expected["reward"], abs=1e-8)


def test_a_fit_writes_the_golden_codebook_and_predictor(cli, tmp_path):
    cli.json("prior", "fit", GOLDEN / "records.jsonl", "--out", "p", "--repeats", "sum")
    assert read_json(tmp_path / "p/codebook.json") == read_json(GOLDEN / "codebook.json")
    written = read_json(tmp_path / "p/predictor.json")
    assert list(written) == list(PREDICTOR)
    assert written | {"conditions": 0} == PREDICTOR | {"conditions": 0}
    for found, expected in zip(written["conditions"], PREDICTOR["conditions"], strict=True):
        assert list(found) == list(expected)
        assert found == {key: pytest.approx(value, abs=1e-6) for key, value in expected.items()}


@pytest.mark.parametrize(
    "case", read_lines(GOLDEN / "queries.jsonl"), ids=lambda case: f"{case['name']}-{case['temperature']}"
)
def test_queries_give_the_golden_priors(cli, tmp_path, case):
    queries = write_lines(tmp_path / "q.jsonl", [case])
    [result] = cli.json(
        "prior", "predict", GOLDEN / "predictor.json", "--queries", queries, "--temperature", case["temperature"]
    )["results"]
    assert ranking_of(result) == {"prior": pytest.approx(case["prior"], abs=1e-5), "top_codes": case["top_codes"]}


@pytest.mark.parametrize("case", read_lines(GOLDEN / "edge_cases.jsonl"), ids=lambda case: case["name"])
def test_ties_overflow_and_underflow_give_the_right_answer_not_the_crates(cli, tmp_path, case):
    records = write_lines(tmp_path / "r.jsonl", case["records"])
    settings = "--gamma", case["gamma"], "--cost-weight", case["cost_weight"], "--repeats", "sum"
    cli.json("prior", "fit", records, "--out", "p", *settings)
    [result] = cli.json("prior", "predict", "p", "--queries", write_lines(tmp_path / "q.jsonl", [case]))["results"]
    assert ranking_of(result) == {
        "prior": pytest.approx(case["expected"]["prior"], abs=1e-5),
        "top_codes": case["expected"]["top_codes"],
    }


@pytest.mark.filterwarnings("error")
@given(
    *[st.floats(allow_nan=False, allow_infinity=False)] * 2, st.floats(width=32, allow_nan=False, allow_infinity=False)
)
def test_no_finite_setting_overflows(gamma, cost_weight, temperature):
    predictor = fitted(Settings(gamma, cost_weight, temperature))
    assert predictor.soft_targets.sum(axis=1) == pytest.approx(1, abs=1e-6)
    assert predictor.predict(np.array([1e20, 1, 0, 0])).prior.sum() == pytest.approx(1, abs=1e-6)


def test_a_negative_gamma_favours_the_lower_reward():
    target = fitted(Settings(gamma=-2)).soft_targets[3]
    assert target == pytest.approx([0.18242553, 0.81757444, 0, 0, 0], abs=1e-6)


@given(arrays(np.float32, (3, 4), elements=st.floats(0, width=32, allow_infinity=False)))
def test_saving_and_loading_keeps_every_float32(values):
    loaded = parse_predictor(json.loads(dump_predictor(Predictor(-values, np.ones(3, bool), values, 0.1))), "p")
    assert (loaded.directions.tobytes(), loaded.soft_targets.tobytes()) == ((-values).tobytes(), values.tobytes())


def test_the_uniform_predictor_is_written_as_the_crate_writes_it_and_is_labelled(cli):
    data = (GOLDEN / "uniform_predictor.json").read_bytes()
    assert dump_predictor(parse_predictor(json.loads(data), "p")) == data
    assert "No evidence" in cli("show", GOLDEN / "uniform_predictor.json").out


def test_shapes_and_the_collection_protocol_are_golden():
    expected = read_json(GOLDEN / "shapes.json")
    assert as_json(graphs.collection_protocol(4)) == expected.pop("collection_protocol")
    assert {name: as_json(graphs.shape(name, 4)) for name in expected} == expected
    assert [graphs.shape(name, 4).name() for name in ("debate", "pipeline", "ring")] == ["complete", "chain", "ring"]
    assert len(graphs.collection_protocol(2)) == 4


def test_a_graph_reads_the_same_as_edges_or_as_a_matrix():
    chain = graphs.shape("chain", 3)
    assert (
        Graph.parse({"n": 3, "edges": [[1, 2], [0, 1], [0, 1]]}, "g")
        == Graph.parse([[0, 1, 0], [0, 0, 1], [0, 0, 0]], "g")
        == chain
    )
    assert chain.flat() == [1, 0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"utility": 1.5}, "utility"),
        ({"tokens": -1}, "tokens"),
        ({"task_id": ""}, "task_id"),
        ({"query": [1.0]}, "QueryDimMismatch"),
        ({"query": [1e39, 0, 0, 0]}, "BadConfig"),
        ({"query": None, "task_id": "new"}, "neither query nor text"),
        ({"topology": {"n": 1, "edges": []}}, "TeamTooSmall"),
        ({"topology": {"n": 3, "edges": []}}, "SizeMismatch"),
        ({"topology": {"n": 4, "edges": [[2, 2]]}}, "BadEdge"),
        ({"topology": {"n": 10**9, "edges": []}}, "limit is 64"),
        ({"topology": [[0, 1], [0]]}, "NotSquare"),
        ({"embedder": "second"}, "embedder"),
    ],
)
def test_a_bad_record_is_named_by_line_and_nothing_is_written(cli, tmp_path, changes, cause):
    records = write_lines(tmp_path / "r.jsonl", [RECORDS[0] | {"embedder": "first"}, RECORDS[1] | changes, RECORDS[2]])
    message = cli.refusal("prior", "fit", records, "--out", "p")
    assert "line 2" in message
    assert cause in message
    assert list(tmp_path.iterdir()) == [records]


def test_only_a_last_line_without_its_newline_is_a_torn_write(cli, tmp_path):
    text = (GOLDEN / "records.jsonl").read_text() + '{"task_id": "ha'
    (tmp_path / "r.jsonl").write_text(text)
    assert "line 25 is incomplete" in cli.json("prior", "fit", "r.jsonl", "--out", "p")["warnings"][0]
    (tmp_path / "r.jsonl").write_text(text + "\n")
    assert "line 25" in cli.refusal("prior", "fit", "r.jsonl", "--out", "q")


def test_a_line_without_a_query_reuses_its_tasks_latest(cli, tmp_path):
    queries = [[1, 0, 0, 0], [0, 1, 0, 0], None]
    write_lines(tmp_path / "r.jsonl", [RECORDS[0] | {"query": query} for query in queries])
    assert "one code only" in cli.json("prior", "fit", "r.jsonl", "--out", "p")["warnings"][0]
    assert read_json(tmp_path / "p/predictor.json")["conditions"][0]["direction"] == pytest.approx(
        np.array([1, 2, 0, 0]) / 5**0.5
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"codes": 0, "conditions": []}, "EmptyCodebook"),
        ({"conditions": []}, "NoRecords"),
        ({"temperature": 1e39}, "temperature"),
        ({"temperature": None}, "BadConfig"),
        ({"codes": 4, "query_dim": 3}, "soft_target"),
        ({"query_dim": 3}, "QueryDimMismatch"),
        ({"conditions": [PREDICTOR["conditions"][0] | {"soft_target": [-1, 2, 0, 0, 0]}]}, "negative"),
    ],
)
def test_a_bad_predictor_is_refused_in_the_crates_order(changes, cause):
    with pytest.raises(AnchorscopeError, match=cause):
        parse_predictor(PREDICTOR | changes, "p")


def test_odd_values_load_with_warnings(cli, tmp_path):
    condition = {"direction": [2, 0, 0, 0], "has_direction": True, "soft_target": [1, 1, 0, 0, 0]}
    (tmp_path / "p.json").write_text(json.dumps(PREDICTOR | {"conditions": [condition], "temperature": 0}))
    output = cli.json("prior", "predict", "p.json", "--queries", GOLDEN / "queries.jsonl", "--top", 0)
    assert len(output["warnings"]) == 3
    assert ranking_of(output["results"][0]) == {"prior": [0.5, 0.5, 0, 0, 0], "top_codes": []}


def test_the_command_at_another_temperature_has_the_flag_once_and_runs(cli, tmp_path):
    queries = write_lines(tmp_path / "my queries.jsonl", [{"query": PREDICTOR["conditions"][0]["direction"]}])
    request = PredictRequest(GOLDEN / "predictor.json", queries=queries, temperature=4, encoder="my encoder")
    cooler = predict(request, Progress()).at_temperature(2)
    [repeated] = cli.json(*shlex.split(cooler.provenance.command)[1:])["results"]
    assert repeated["prior"] == cooler.answer().prior.tolist()


def test_a_query_that_cannot_fit_is_refused(cli, tmp_path):
    predict = ("prior", "predict", GOLDEN / "predictor.json")
    assert "QueryDimMismatch" in cli.refusal(
        *predict, "--queries", write_lines(tmp_path / "q.jsonl", [{"query": [1, 2]}])
    )
    assert "--encoder" in cli.refusal(*predict, "--text", "hello")
    assert "gamma" in cli.refusal("prior", "fit", GOLDEN / "records.jsonl", "--out", "p", "--gamma", "nan")


def test_text_is_embedded_with_the_encoder_that_the_prior_was_fitted_with(cli, tmp_path, tiny_encoder):
    texts = ["grind the wheat", "SEARCH A SORTED LIST 0123456789"]
    records = [
        {
            "task_id": text,
            "text": text,
            "topology": as_json(graphs.shape(name, 3)),
            "utility": int(task == code),
            "tokens": 9,
        }
        for task, text in enumerate(texts)
        for code, name in enumerate(["chain", "star"])
    ]
    cli.json(
        "prior",
        "fit",
        write_lines(tmp_path / "r.jsonl", records),
        "--out",
        "p",
        "--encoder",
        tiny_encoder,
        "--temperature",
        200,
    )
    assert [cli.json("prior", "predict", "p", "--text", text)["results"][0]["top_codes"] for text in texts] == [
        [0, 1],
        [1, 0],
    ]


@pytest.mark.hub(MINILM, "encoder")
def test_real_runs_are_embedded_as_their_published_vectors(cli, tmp_path):
    folder = shared("topology/medagents")
    cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", read_lines(folder / "gpt-4o.jsonl")[:200]), "--out", "p")
    directions = [condition["direction"] for condition in read_json(tmp_path / "p/predictor.json")["conditions"]]
    assert np.array(directions) == pytest.approx(np.load(folder / "embeddings.npy")[:40], abs=1e-5)


def test_every_query_of_a_long_file_gets_its_verdict_in_the_terminal(cli, tmp_path):
    queries = write_lines(tmp_path / "q.jsonl", read_lines(GOLDEN / "queries.jsonl")[:1] * 70)
    printed = cli("prior", "predict", GOLDEN / "predictor.json", "--queries", queries).out
    assert printed.count("For this query, past runs") == 70
