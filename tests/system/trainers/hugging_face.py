"""Trains a tiny GPT-2 with the Trainer, alone or under torchrun, and prints a digest of its weights."""

import argparse
import hashlib
import os

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--resume")
parser.add_argument("--die-after", type=int)
parser.add_argument("--shard-size")
parser.add_argument("--deepspeed", type=int, metavar="STAGE")
options = parser.parse_args()


class Death(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == options.die_after:
            print("dying", flush=True)
            os._exit(9)


class Model(transformers.GPT2LMHeadModel):
    def save_pretrained(self, *arguments, **keywords):
        super().save_pretrained(*arguments, **keywords, max_shard_size=options.shard_size or "1GB")


transformers.set_seed(1)
arguments = transformers.TrainingArguments(
    options.output,
    max_steps=12,
    save_steps=3,
    save_total_limit=2,
    per_device_train_batch_size=2,
    learning_rate=1e-2,
    use_cpu=True,
    optim="adamw_torch",
    disable_tqdm=True,
    report_to="none",
    deepspeed=options.deepspeed
    and {"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": options.deepspeed}},
)
model = Model(transformers.GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=2, n_head=2))
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (64, 8))]
trainer = transformers.Trainer(model, arguments, train_dataset=samples, callbacks=[Death()])
trainer.train(resume_from_checkpoint=options.resume)
trainer.save_model()
if trainer.is_world_process_zero():
    digest = hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in model.parameters()))
    print("weights", digest.hexdigest())
