import pytest

from engine.audit.weights.consistency import check_layers, missing_tensors
from engine.core.findings import AuditLog
from engine.models.tensors import Tensor
from tests.engine.audit.downloads import WEIGHTS, audit, edit_tensors, said

ATTENTION = {f"self_attn.{name}_proj.weight" for name in "qkvo"} | {"input_layernorm.weight"}
DENSE = {f"mlp.{name}_proj.weight" for name in ("gate", "up", "down")}
EXPERTS = {name.replace("mlp.", f"mlp.experts.{expert}.") for name in DENSE for expert in range(3)}
LAYER, SPARSE, RECURRENT = ATTENTION | DENSE, ATTENTION | EXPERTS, {"mamba.A_log", "mamba.in_proj.weight"} | DENSE
UP, VALUE, EXPERT = "mlp.up_proj.weight", "self_attn.v_proj.weight", "mlp.experts.1.down_proj.weight"


@pytest.mark.parametrize(
    ("stack", "missing"),
    [
        pytest.param([LAYER, SPARSE, SPARSE], [], id="dense first"),
        pytest.param([RECURRENT, LAYER, RECURRENT, RECURRENT], [], id="hybrid"),
        pytest.param([LAYER] * 3 + [LAYER - {VALUE}] * 2, [], id="shared values"),
        pytest.param([LAYER | {"relative_attention_bias.weight"}, LAYER], [], id="a part more in the first"),
        pytest.param([LAYER, *[LAYER | {"attn_norm.weight"}] * 3], [], id="a part less in the first"),
        pytest.param([LAYER, LAYER, LAYER | {"eh_proj.weight"}], [], id="a drafting layer"),
        pytest.param([LAYER - {VALUE}, LAYER, LAYER], [f"0.{VALUE}"], id="first"),
        pytest.param([RECURRENT, RECURRENT - {"mamba.A_log"}, LAYER, RECURRENT], ["1.mamba.A_log"], id="in a hybrid"),
        pytest.param([LAYER, SPARSE, SPARSE - {EXPERT}], [f"2.{EXPERT}"], id="an expert"),
        pytest.param([LAYER] * 2 + [LAYER - {UP}] * 2, [f"2.{UP}", f"3.{UP}"], id="twice"),
    ],
)
def test_a_lost_tensor_is_told_from_layers_that_differ_by_design(stack, missing):
    names = [f"layers.{index}.{name}" for index, layer in enumerate(stack) for name in layer]
    check_layers([Tensor(name, "F32", (1,), WEIGHTS, 0, 4) for name in names], audit_log := AuditLog())
    assert [finding.subject.removeprefix("layers.") for finding in audit_log.findings] == missing


@pytest.mark.parametrize(
    ("odd", "lost"),
    [
        pytest.param(LAYER - {UP}, [UP], id="half a feed-forward block"),
        pytest.param(LAYER - {"self_attn.o_proj.weight"}, ["self_attn.o_proj.weight"], id="half an attention block"),
        pytest.param(LAYER - {VALUE}, [], id="shared values"),
        pytest.param(DENSE, [], id="attention pruned"),
        pytest.param(ATTENTION, [], id="feed-forward pruned"),
    ],
)
def test_only_half_a_block_is_certainly_a_loss(odd, lost):
    names = [f"layers.{index}.{name}" for index, layer in enumerate([LAYER, odd, LAYER]) for name in layer]
    found = missing_tensors([Tensor(name, "F32", (1,), WEIGHTS, 0, 4) for name in names])
    assert [name.removeprefix("layers.1.") for name in found] == lost


def test_a_model_that_lacks_a_tensor_or_its_index_is_warned_of(cli, model, sharded):
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.pop(f"model.layers.1.{UP}"))
    assert list(said(audit(cli, model, verdict="unverified"), "warning")) == [f"model.layers.1.{UP}"]
    assert "It has 1 warning to read." in cli("audit", model).out
    (sharded / f"{WEIGHTS}.index.json").unlink()
    assert list(said(audit(cli, sharded, verdict="unverified"), "warning")) == [f"{WEIGHTS}.index.json"]
