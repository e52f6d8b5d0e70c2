"""Steps an array with Orbax's CheckpointManager, and prints its digest."""

import argparse
import hashlib
import os

import numpy
import orbax.checkpoint as ocp

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--resume")
parser.add_argument("--die-after", type=int)
options = parser.parse_args()

state = {"weights": numpy.ones(64), "step": 0}
if options.resume:
    state = ocp.StandardCheckpointer().restore(f"{options.resume}/default", state)
with ocp.CheckpointManager(options.output, options=ocp.CheckpointManagerOptions(max_to_keep=2)) as manager:
    for step in range(state["step"] + 1, 13):
        state = {"weights": numpy.sin(state["weights"] + numpy.arange(64) * step), "step": step}
        if step == options.die_after:
            manager.wait_until_finished()
            print("dying", flush=True)
            os._exit(9)
        if step % 3 == 0:
            manager.save(step, args=ocp.args.StandardSave(state))
print("weights", hashlib.sha256(state["weights"].tobytes()).hexdigest())
