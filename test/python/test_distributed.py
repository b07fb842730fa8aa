"""Two gloo processes on loopback, against one process that sees both batches."""

import copy
import datetime
import os

import pytest
import torch
import torch.distributed as dist
from helpers import Attention, Function, assert_same, copy_state, train
from torch import nn
from torch.distributed import checkpoint as distributed_checkpoint
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import qdq

pytestmark = pytest.mark.trains
RECIPES = {
    "min-max": 'activations = { observer = "min-max" }',
    "average": "activations = { momentum = 0.5 }",
    "learned": 'weights.observer = "learned"\nactivations.observer = "learned"\nschedule.start = 1',
}


def get_batch(rank, step=0):
    return torch.linspace(-1, 1, 48).reshape(2, 3, 8).roll(step) * (1, 8)[rank] * (1 + step)


def build(kind, folder, name):
    torch.manual_seed(0)
    return qdq.prepare(kind(), get_batch(0), folder / f"{name}.toml")


def build_linear():
    return nn.Linear(8, 8)


def recompute(function, x):
    return checkpoint(function, x, use_reentrant=False)


def run_ddp(rank, folder):
    results = {}
    model = DistributedDataParallel(build(build_linear, folder, "min-max"))
    results["min-max"] = copy_state(train(model, [get_batch(rank)]).module)
    results["converted"] = qdq.convert(model, get_batch(0))(get_batch(1, 1))

    model = DistributedDataParallel(build(build_linear, folder, "average"))
    results["average"] = copy_state(train(model, [get_batch(rank, n) for n in range(3)]).module)

    model = build(build_linear, folder, "min-max")
    qdq.calibrate(model, [get_batch(rank)] * (1 + rank))
    results["calibrated"] = copy_state(model)

    model = qdq.prepare(build_linear(), get_batch(0), sync_ranges=False)
    results["alone"] = copy_state(train(model, [get_batch(rank)] * (1 + rank)))
    return results


def run_in_bf16(rank, folder, name, is_sharded, results):
    model = build(lambda: Attention(wrap=recompute), folder, name)
    if is_sharded:
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for module in (model.q, model.out, model):
            fully_shard(module, mp_policy=policy)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for step in range(4):
        qdq.set_epoch(model, step / 2)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=not is_sharded):
            y = model(get_batch(rank, step))
        assert y.dtype == torch.bfloat16
        y.float().square().mean().backward()
        optimizer.step()
    if is_sharded:
        distributed_checkpoint.save(
            {"app": {"model": model.state_dict()}}, checkpoint_id=folder / name
        )
        results[name, "converted"] = qdq.convert(model, get_batch(0))(get_batch(1))
        assert model.eval()(get_batch(0)).dtype == torch.bfloat16
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


def run_codebooks(is_sharded):
    """In a bf16 module: quantizers with its dtype, and one that is kept in f32."""
    torch.manual_seed(0)
    layers = {
        "fc": nn.Linear(8, 8),
        "fsq": qdq.nn.FSQ([8, 5, 5, 5], 8),
        "lfq": qdq.nn.LFQ(dim=8, codebook_size=16, commitment_loss_weight=0.25),
        "hgq": qdq.nn.HGQ([1, 1, 8], 1, 3, 4, is_data=True),
    }

    def run(fc, fsq, lfq, hgq, x):
        hidden = hgq(fc(x))
        return *fsq(hidden), *lfq(hidden)

    model = Function(run, **layers)
    if is_sharded:
        fully_shard(
            layers["lfq"], mp_policy=MixedPrecisionPolicy(torch.float32, cast_forward_inputs=False)
        )
        fully_shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    else:
        for name in ("fc", "fsq"):
            layers[name].bfloat16()
    results = model(get_batch(0).bfloat16())
    (results[0].float().sum() + results[2].float().sum() + results[4]).backward()
    gradients = [
        each.grad.full_tensor() if is_sharded else each.grad.float() for each in model.parameters()
    ]
    return [each.detach() for each in results], gradients


def run_lfq(rows, is_replicated):
    torch.manual_seed(0)
    model, x = qdq.nn.LFQ(dim=8, codebook_size=16), torch.randn(4, 5, 8)
    wrapped = DistributedDataParallel(model) if is_replicated else model
    output, _, loss = wrapped(x[rows], inv_temperature=1.0)
    # DDP waits for a gradient of every parameter.
    (loss + 0 * output.sum()).backward()
    return loss.detach(), model.project_in.weight.grad


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    results = run_ddp(rank, folder)
    for name in ("average", "learned"):
        for is_sharded in (False, True):
            results[name, is_sharded] = run_in_bf16(rank, folder, name, is_sharded, results)
    results["codebooks"] = run_codebooks(is_sharded=True)
    results["entropy"] = run_lfq(slice(2 * rank, 2 * rank + 2), is_replicated=True)
    results["no tokens"] = run_lfq(slice(4 * rank), is_replicated=False)
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for name, text in RECIPES.items():
        (folder / f"{name}.toml").write_text(text)
    torch.multiprocessing.spawn(run_rank, (folder,), nprocs=2)
    return folder


def load_agreed(folder, key):
    first, second = (torch.load(folder / f"{rank}.pt")[key] for rank in (0, 1))
    assert_same(first, second)
    return first


@pytest.mark.parametrize("key", ["min-max", "calibrated"])
def test_one_scale_covers_both_ranks(folder, key):
    assert load_agreed(folder, key)["qdq.linear0_input.scale"] == torch.tensor(16.0) / 255


def test_ranks_convert_to_one_model(folder):
    assert load_agreed(folder, "converted").any()


def test_the_average_is_that_of_one_process(folder):
    batches = [torch.cat([get_batch(0, n), get_batch(1, n)]) for n in range(3)]
    alone = train(build(build_linear, folder, "average"), batches).state_dict()
    for key in ("qdq.linear0_input.min", "qdq.linear0_input.max", "qdq.linear0_input.scale"):
        assert_same(load_agreed(folder, "average")[key], alone[key])


def test_ranks_may_keep_their_own_ranges(folder):
    states = [torch.load(folder / f"{rank}.pt")["alone"] for rank in (0, 1)]
    assert [state["qdq.linear0_input.max"] for state in states] == [1, 8]


@pytest.mark.parametrize("name", ["average", "learned"])
def test_fsdp_and_ddp_in_bf16(folder, name):
    replicated, sharded = (load_agreed(folder, (name, is_sharded)) for is_sharded in (False, True))
    torch.testing.assert_close(sharded, replicated, rtol=0.1, atol=1)
    model = build(Attention, folder, name)
    start = copy.deepcopy(model.state_dict())
    moves = [
        torch.cat([(state[key] - start[key]).flatten() for key, _ in model.named_parameters()])
        for state in (replicated, sharded)
    ]
    assert torch.cosine_similarity(*moves, dim=0) > 0.99

    model.load_state_dict(sharded)
    assert {each.scale.dtype for each in qdq.quantizers(model).values()} == {torch.float32}
    x = get_batch(1)
    expected = qdq.convert(model, x)(x)
    torch.testing.assert_close(expected, model.eval()(x), rtol=0, atol=0.05)
    assert_same(load_agreed(folder, (name, "converted")), expected)
    with torch.device("meta"):
        empty = build(Attention, folder, name)
    assert_same(qdq.convert(empty, x, checkpoint=folder / name)(x), expected)


def test_codebooks_inside_a_bf16_fsdp_module(folder):
    results, gradients = load_agreed(folder, "codebooks")
    dtypes = [torch.bfloat16, torch.int32, torch.bfloat16, torch.int64, torch.float32]
    assert [each.dtype for each in results] == dtypes
    expected_results, expected_gradients = run_codebooks(is_sharded=False)
    assert_same(results, expected_results)
    torch.testing.assert_close(gradients, expected_gradients, rtol=0.01, atol=1e-3)


def test_the_entropy_of_codes_is_that_of_one_process(folder):
    first, second = (torch.load(folder / f"{rank}.pt") for rank in (0, 1))
    loss, gradient = run_lfq(slice(4), is_replicated=False)
    torch.testing.assert_close((first["entropy"][0] + second["entropy"][0]) / 2, loss)
    torch.testing.assert_close(first["entropy"][1], gradient)
    torch.testing.assert_close(second["no tokens"][0], loss)
