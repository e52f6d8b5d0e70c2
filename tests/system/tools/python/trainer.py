"""What test_torch.py runs in the environment that has torch. Usage: trainer.py FUNCTION URL [ARGUMENT...]"""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tarnfs.torch import TarnDataset, TarnLoader


def number_of(sample):
    assert sample.data == sample.key.encode() * 200
    return int(sample.key)


def dataset(url, **options):
    return TarnDataset(url, transform=number_of, **{"seed": 5} | options)


def flat(batches):
    return [number for batch in batches for number in batch.tolist()]


def raises(kind, text, function):
    try:
        function()
    except kind as error:
        return text in str(error)
    return False


def orders(url, count):
    everything, data = list(range(int(count))), dataset(url)
    first = list(data)
    assert sorted(first) == everything != first and len(data) == len(first)
    assert list(dataset(url, seed=6)) != first
    assert list(dataset(url, shuffle=False)) == sorted(everything, key=str)
    assert sorted(flat(DataLoader(data, 7, num_workers=2))) == everything
    assert raises(RuntimeError, "TarnLoader", data.state_dict)
    assert flat(TarnLoader(data, 7, num_workers=2, multiprocessing_context="spawn")) == first

    loader = TarnLoader(data, 7, num_workers=3, persistent_workers=True)
    assert flat(loader) == first
    data.set_epoch(1)
    second = flat(loader)
    assert sorted(second) == everything and first != second == list(data)

    shares = [list(dataset(url, rank=rank, world_size=3)) for rank in range(3)]
    assert shares == [first[rank::3] for rank in range(3)] and len(shares[0]) != len(shares[2])
    equal = [dataset(url, rank=rank, world_size=3, equal_shares=True) for rank in range(3)]
    assert {len(list(each)) for each in equal} == {len(each) for each in equal} == {len(first) // 3}


def resuming(url, count):
    everything, data = list(range(int(count))), dataset(url)
    data.set_epoch(2)
    whole = list(data)
    seen, again = list(islice(data, 33)), dataset(url)
    again.load_state_dict(json.loads(json.dumps(data.state_dict())))
    again.set_epoch(2)
    assert seen + list(again) == whole == list(again)
    assert raises(ValueError, "seed", lambda: dataset(url, seed=6).load_state_dict(data.state_dict()))

    # Each restart has other numbers of ranks and workers, and another batch size.
    seen, state = [], None
    for world_size, workers, batch_size, steps in [(2, 2, 5, 3), (3, 0, 4, 2), (1, 3, 9, 4), (2, 1, 7, None)]:
        for rank in range(world_size):
            loader = TarnLoader(
                dataset(url, rank=rank, world_size=world_size), batch_size, num_workers=workers
            )
            if state:
                loader.load_state_dict(state)
            seen += flat(islice(loader, steps))
        state = loader.state_dict()
    assert sorted(seen) == everything
    loader.load_state_dict(state)
    assert flat(loader) == []

    for workers in 0, 2:
        loader, again = (StatefulDataLoader(dataset(url), 7, num_workers=workers) for _ in range(2))
        seen = flat(islice(loader, 5))
        again.load_state_dict(loader.state_dict())
        assert sorted(seen + flat(again)) == everything


def train(url, folder, rank):
    """One of two ranks. After ten steps it waits for a line of input."""
    data, folder = dataset(url, prefetch=0), Path(folder)
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=int(rank), world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1), []
    for step, numbers in enumerate(TarnLoader(data, 25, num_workers=2)):
        inputs = numbers[:, None] / len(data) / 2
        loss = torch.nn.functional.mse_loss(model(inputs), 3 * inputs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen += numbers.tolist()
        if step == 10:
            print("waiting", flush=True)
            sys.stdin.readline()
    distributed.destroy_process_group()
    print(json.dumps({"seen": seen, "loss": loss.item()}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
