"""Trains a sharded model with torch.distributed.checkpoint, and prints a digest of its weights."""

import argparse
import hashlib
import os

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--resume")
parser.add_argument("--die-after", type=int)
options = parser.parse_args()

torch.distributed.init_process_group("gloo")
rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


done = 0
if options.resume:
    state = state_at(0)
    dcp.load(state, checkpoint_id=options.resume)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    done = state["step"]
for step in range(done + 1, 13):
    batch = torch.randn(4, 16, generator=torch.Generator().manual_seed(step * world + rank))
    (model(batch) - batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == options.die_after:
        print("dying", flush=True)
        os._exit(9)
    if step % 3 == 0:
        dcp.save(state_at(step), checkpoint_id=f"{options.output}/step-{step}")
digest = hashlib.sha256(
    b"".join(weight.full_tensor().detach().numpy().tobytes() for weight in model.parameters())
)
if rank == 0:
    print("weights", digest.hexdigest())
torch.distributed.destroy_process_group()
