"""A compiled module under `DistributedDataParallel`: two processes against one."""

import gc
import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from support.engines import assert_same
from torch import nn

import irc

PROCESSES = 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.unused = nn.Linear(1, 1)
        self.register_buffer("shift", torch.randn(3))

    def forward(self, x):
        return self.body(x + self.shift)


def network(seed):
    torch.manual_seed(seed)
    return Net().double()


def trained(model, rows):
    batches = torch.randn(3, 8, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(9))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch[rows]).pow(2).mean().backward()
        optimizer.step()
    return list(model.state_dict().values())


def worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), PROCESSES)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=PROCESSES, timeout=timedelta(seconds=120)
    )
    states = []
    for example, backend in ((None, "torch"), (torch.ones(4, 3).double(), "numpy")):
        # Each rank starts elsewhere, so the broadcast must reach what the compiled code reads.
        compiled = irc.torch.compile(network(seed=rank), example, backend)
        model = nn.parallel.DistributedDataParallel(compiled, find_unused_parameters=True)
        states.append(trained(model, slice(rank, None, PROCESSES)))
    torch.save(states, folder / f"{rank}.pt")
    # The wrapper keeps gloo's threads alive, and one that outlives Python aborts the process.
    del model
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


def test_two_processes_train_as_one(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path,), PROCESSES)
    want = trained(network(seed=0), slice(None))
    for rank in range(PROCESSES):
        assert_same(torch.load(tmp_path / f"{rank}.pt"), [want, want], 1e-12)
