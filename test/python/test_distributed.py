"""Two gloo processes on loopback, against one process that sees both batches."""

import copy
import datetime
import os

import pytest
import torch
import torch.distributed as dist
from helpers import Attention, assert_same, copy_state, train
from torch import nn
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


def run_in_bf16(rank, folder, name, is_sharded):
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
        with pytest.raises(qdq.QDQError, match="is sharded"):
            qdq.convert(model, get_batch(0))
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    results = run_ddp(rank, folder)
    for name in ("average", "learned"):
        for is_sharded in (False, True):
            results[name, is_sharded] = run_in_bf16(rank, folder, name, is_sharded)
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
    torch.testing.assert_close(qdq.convert(model, x)(x), model.eval()(x), rtol=0, atol=0.05)
