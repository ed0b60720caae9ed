"""Each batch takes 75 ms to read, and the model 50 ms. Arguments are the DataLoader's options."""

import json
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Slow(Dataset):
    slept = 0.0

    def __len__(self):
        return 45

    def __getitem__(self, index):
        start = time.perf_counter()
        time.sleep(0.075)
        Slow.slept += time.perf_counter() - start
        return torch.full((8,), float(index))


class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.05)
        return super().forward(x)


options = {name: json.loads(value.lower()) for name, value in (a.split("=") for a in sys.argv[1:])}
model = Model(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for step, batch in enumerate(DataLoader(Slow(), **options)):
    model(batch).sum().backward()
    optimizer.step()
    if step == 9:
        start, Slow.slept = time.perf_counter(), 0.0
print(json.dumps({"share": Slow.slept / (time.perf_counter() - start)}))
