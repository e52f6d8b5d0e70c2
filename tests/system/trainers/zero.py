"""Trains with DeepSpeed's ZeRO under torchrun, and prints a digest of its weights."""

import argparse
import hashlib
import os

import deepspeed
import torch

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--resume")
parser.add_argument("--die-after", type=int)
parser.add_argument("--stage", type=int, default=2)
options = parser.parse_args()

deepspeed.init_distributed("gloo")
torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
    config={"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": options.stage}},
)
if options.resume:
    assert engine.load_checkpoint(options.resume)[0]
for step in range(engine.global_steps + 1, 13):
    batch = torch.randn(4, 16, generator=torch.Generator().manual_seed(step * 8 + engine.global_rank))
    engine.backward((engine(batch) - batch).square().mean())
    engine.step()
    if step == options.die_after:
        print("dying", flush=True)
        os._exit(9)
    if step % 3 == 0:
        engine.save_checkpoint(options.output)
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    digest = hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in model.parameters()))
if engine.global_rank == 0:
    print("weights", digest.hexdigest())
