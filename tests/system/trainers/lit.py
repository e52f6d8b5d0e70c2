"""Trains with Lightning, and prints a digest of its weights."""

import argparse
import hashlib
import os

import lightning
import torch

parser = argparse.ArgumentParser()
parser.add_argument("output")
parser.add_argument("--resume")
parser.add_argument("--die-after", type=int)
options = parser.parse_args()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def training_step(self, batch):
        if self.global_step + 1 == options.die_after:
            print("dying", flush=True)
            os._exit(9)
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


lightning.seed_everything(1)
model = Model()
saver = lightning.pytorch.callbacks.ModelCheckpoint(options.output, save_top_k=-1, save_last="link")
trainer = lightning.Trainer(max_epochs=4, accelerator="cpu", logger=False, callbacks=[saver])
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(12, 16), batch_size=4), ckpt_path=options.resume)
digest = hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in model.parameters()))
print("weights", digest.hexdigest())
