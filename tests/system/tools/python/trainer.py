"""What test_torch.py runs in the environment that has torch. Usage: trainer.py FUNCTION URL [ARGUMENT...]"""

import json
import os
import sys
from copy import deepcopy
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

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

        # torchdata hands over a state only when the next loop begins, which is after set_epoch.
        loader = StatefulDataLoader(dataset(url), 7, num_workers=workers)
        loader.load_state_dict(again.state_dict())
        loader.dataset.set_epoch(1)
        assert sorted(flat(loader)) == everything and loader.dataset.epoch == 1


def read_as_rank(rank, data, folder):
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    data.set_epoch(rank + 1)
    distributed.barrier()
    assert data.epoch == rank + 1
    data.set_epoch(0)
    Path(folder, str(rank)).write_text(json.dumps(flat(TarnLoader(data, 7))))
    distributed.destroy_process_group()


def copies(url, count):
    """A data set that is made once, and then handed to the ranks."""
    data = dataset(url)
    with TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(read_as_rank, (deepcopy(data), folder), 2, start_method="fork")
        shares = [json.loads(Path(folder, str(rank)).read_text()) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(int(count)))

    loader = TarnLoader(deepcopy(data), 7, num_workers=1, persistent_workers=True)
    first = flat(loader)
    loader.dataset.set_epoch(1)
    assert flat(loader) != first


def lightning(url, count):
    from lightning import Fabric, LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, numbers):
            self.seen += numbers.tolist()
            return self.layer(numbers[:, None].float()).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    def fit(checkpoint=None, **options):
        model, quiet = Model(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        loader = TarnLoader(dataset(url), 20)
        Trainer(max_epochs=3, **quiet, **options).fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    data, wanted = dataset(url), []
    for epoch in range(3):
        data.set_epoch(epoch)
        wanted += data
    with TemporaryDirectory() as folder:
        saving = [
            ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=2),
            ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
        ]
        whole = fit(callbacks=saving)
        for name, done in [("step=4", 80), ("step=10", 200), ("step=12", 240), ("epoch=0", int(count))]:
            rest = fit(f"{folder}/{name}.ckpt", enable_checkpointing=False)
            assert rest == wanted[done:], (name, len(rest))
        assert whole == wanted

    # Fabric counts its epochs from 0 in each process.
    loader = TarnLoader(dataset(url), 20)
    loader.load_state_dict(data.state_dict() | {"position": 40})
    assert flat(Fabric(accelerator="cpu").setup_dataloaders(loader)) == wanted[2 * int(count) + 40 :]


def read_through_accelerate(rank, url, count, folder):
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    accelerator = Accelerator(cpu=True)
    loader = TarnLoader(dataset(url, rank=0, world_size=1), 10)
    assert sorted(flat(map(accelerator.gather, accelerator.prepare(loader)))) == list(range(count))

    halved = prepare_data_loader(DataLoader(dataset(url), 10, num_workers=rank), dispatch_batches=False)
    assert raises(ValueError, "world_size=1", lambda: list(halved))
    assert raises(RuntimeError, "Accelerate", loader.state_dict)
    assert raises(ValueError, "world_size=1", lambda: list(accelerator.prepare(DataLoader(dataset(url)))))
    distributed.barrier()


def accelerate(url, count):
    with TemporaryDirectory() as folder:
        arguments = (url, int(count), folder)
        torch.multiprocessing.start_processes(read_through_accelerate, arguments, 2, start_method="fork")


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
