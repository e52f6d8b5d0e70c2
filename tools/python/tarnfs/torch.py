"""A PyTorch data set over a prefix or a pack, and a loader that can resume it.

An epoch is one order of all samples. It is cut into steps of one batch for each rank, and a rank's workers
take the steps in turn, as DataLoader asks them. So the order does not depend on the number of workers, and
one position in it says what all the ranks have seen."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .order import Shuffle
from .samples import Sample, Samples

_EPOCH, _BATCH_SIZE, _START, _USED_BY_WORKERS, _USED_BY_ACCELERATE = range(5)


class TarnDataset(IterableDataset):
    """Yields this rank's share of each epoch: a `Sample`, or what `transform` makes of it."""

    def __init__(
        self,
        url: str,
        *,
        transform: Callable[[Sample], Any] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        equal_shares: bool = False,
        prefetch: int = 4,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (
            1 if rank is None else world_size or 0
        ):
            raise ValueError(f"give both rank and world_size or neither, with 0 <= {rank=} < {world_size=}")
        if prefetch < 0:
            raise ValueError(f"{prefetch=} is negative")
        self._samples = Samples(url, **(storage_options or {}))
        self._transform, self._seed = transform, seed if shuffle else None
        self._given_place = None if rank is None or world_size is None else (rank, world_size)
        self._equal_shares, self._prefetch = equal_shares, prefetch
        self._counters, self._owner = torch.tensor([0, 1, 0, 0, 0]).share_memory_(), os.getpid()
        self._place_of_parent = (0, 1)
        self._is_told_epochs = False
        self._loaded_in_worker: Mapping[str, Any] | None = None
        self._reached = (0, 0)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask."""
        return self.__dict__ | {"_place_of_parent": self._checked_place()}

    @property
    def _shared(self) -> torch.Tensor:
        """Workers that outlive an epoch see changes only through shared memory. Any copy gets its own."""
        if not get_worker_info() and (self._owner != os.getpid() or not self._counters.is_shared()):
            self._counters, self._owner = self._counters.clone().share_memory_(), os.getpid()
        return self._counters

    def __len__(self) -> int:
        """The size of this rank's share of a whole epoch."""
        rank, world_size = self._place()
        return len(range(rank, self._end(0), world_size))

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch. A position that was loaded for this same epoch is kept."""
        self._is_told_epochs = True
        if epoch != self.epoch:
            self._move_to(epoch, 0)

    def _follow_epoch(self, epoch: int) -> None:
        """A trainer's count yields to the user's and to a loaded one, since Fabric's always begins at 0."""
        if not self._is_told_epochs and epoch > self.epoch:
            self._move_to(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        if self._shared[_USED_BY_WORKERS] and not get_worker_info():
            raise RuntimeError(
                "only the loader knows what workers delivered: use TarnLoader, and its state_dict"
            )
        return self._state(*self._reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in self._state(0, 0).items():
            if name not in ("epoch", "position") and state.get(name) != value:
                raise ValueError(
                    f"cannot resume: the saved '{name}' is {state.get(name)}, and is now {value}"
                )
        if get_worker_info():
            self._loaded_in_worker, self._reached = state, (state["epoch"], state["position"])
        elif state["epoch"] + 1 == self.epoch and state["position"] >= self._end(state["position"]):
            # It is the same point. torchdata loads a state only after the user's set_epoch.
            self._move_to(self.epoch, 0)
        else:
            self._move_to(state["epoch"], state["position"])

    def __iter__(self) -> Iterator[Any]:
        epoch, batch_size, start, *_ = self._shared.tolist()
        if state := self._loaded_in_worker:
            epoch, start, self._loaded_in_worker = state["epoch"], state["position"], None
        self._shared[_USED_BY_WORKERS] = bool(get_worker_info())
        self._reached = (epoch, start)
        return self._iterate(epoch, start, batch_size, *self._checked_place())

    def _iterate(self, epoch: int, start: int, batch_size: int, rank: int, world_size: int) -> Iterator[Any]:
        worker = get_worker_info()
        turn, turns = (worker.id, worker.num_workers) if worker else (0, 1)
        step, end = batch_size * world_size, self._end(start)
        order = range(end) if self._seed is None else Shuffle(len(self._samples), self._seed, epoch)
        numbers = (
            order[position]
            for first in range(start + turn * step, end, turns * step)
            for position in range(first + rank, min(first + step, end), world_size)
        )
        for count, sample in enumerate(self._samples.read(numbers, self._prefetch), 1):
            result = self._transform(sample) if self._transform else sample
            self._reached = (epoch, start + count * world_size * turns)
            yield result
        if not worker:
            self._shared[_START] = 0

    def _place(self) -> tuple[int, int]:
        """Asked late, since trainers often make the data set before the process group."""
        if self._given_place:
            return self._given_place
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._place_of_parent if get_worker_info() else (0, 1)

    def _checked_place(self) -> tuple[int, int]:
        """Accelerate deals out what one process reads, so a rank's share would pass for the whole epoch."""
        place, accelerate = self._place(), sys.modules.get("accelerate.state")
        loader = accelerate and accelerate.GradientState().active_dataloader
        if loader is not None and self in (loader.dataset, getattr(loader.dataset, "dataset", None)):
            self._shared[_USED_BY_ACCELERATE] = 1
            if place[1] > 1 and distributed.is_initialized():
                raise ValueError(
                    "Accelerate would split this rank's share again: do not prepare the loader, "
                    "or give the data set rank=0, world_size=1"
                )
        return place

    def _end(self, start: int) -> int:
        count = len(self._samples)
        return count - max(0, count - start) % self._place()[1] if self._equal_shares else count

    def _move_to(self, epoch: int, position: int) -> None:
        self._shared[_EPOCH], self._shared[_START], self._shared[_USED_BY_WORKERS] = epoch, position, 0
        self._reached = (epoch, position)

    def _state(self, epoch: int, position: int) -> dict[str, Any]:
        state = {
            "epoch": epoch,
            "position": position,
            "seed": self._seed,
            "samples": self._samples.fingerprint,
        }
        if worker := get_worker_info():
            # Workers reach different positions, which fit together only when they are dealt out as before.
            state |= {"workers": worker.num_workers, "world_size": self._place()[1]}
        return state


class TarnLoader(DataLoader):
    """A DataLoader whose state counts what it has delivered, and not what its workers have read ahead."""

    def __init__(self, dataset: TarnDataset, *arguments: Any, **options: Any) -> None:
        if not options.get("in_order", True):
            raise ValueError("with in_order=False no position says what was delivered")
        super().__init__(dataset, *arguments, **options)
        self._delivered: tuple[int, int] | None = None
        self.sampler.set_epoch = dataset._follow_epoch  # Lightning tells only the sampler.

    def __iter__(self) -> Iterator[Any]:
        dataset, batch_size = self.dataset, self.batch_size or 1
        dataset._shared[_BATCH_SIZE] = batch_size
        epoch, _, position, *_ = dataset._shared.tolist()
        self._delivered = (epoch, position)
        for batch in super().__iter__():
            position += batch_size * dataset._place()[1]
            self._delivered = (epoch, position)
            yield batch
        dataset._shared[_START] = 0
        self._delivered = (epoch, len(dataset._samples))

    def state_dict(self) -> dict[str, Any]:
        dataset: TarnDataset = self.dataset
        if self._delivered is None and dataset._shared[_USED_BY_ACCELERATE]:
            raise RuntimeError("Accelerate has replaced this loader: to resume with it, do not prepare it")
        if self._delivered and self._delivered[0] == dataset.epoch:
            return dataset._state(*self._delivered)
        return dataset._state(dataset.epoch, int(dataset._shared[_START]))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.load_state_dict(state)
        self._delivered = None
