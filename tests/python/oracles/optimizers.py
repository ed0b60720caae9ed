"""Each of Stoker's optimisers beside its oracle, and a training loop that any of them can run."""

import torch

import stoker


class RowwiseRMSprop(torch.optim.RMSprop):
    """A plain reference: RMSprop on the rows that have a gradient."""

    @torch.no_grad()
    def step(self):
        [group] = self.param_groups
        [weight], alpha = group["params"], group["alpha"]
        square = self.state[weight].setdefault("square_avg", torch.zeros_like(weight))
        merged = weight.grad.coalesce()
        rows = merged.indices()[0]
        gradient = merged.values() + group["weight_decay"] * weight[rows]
        square[rows] = alpha * square[rows] + (1 - alpha) * gradient**2
        weight[rows] -= group["lr"] * gradient / (square[rows].sqrt() + group["eps"])


# Large epsilons, so that one in the wrong place shows.
CASES = {
    "SGD": (torch.optim.SGD, {"lr": 0.1}),
    "Adagrad": (
        torch.optim.Adagrad,
        {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.2, "eps": 0.01},
    ),
    "Adam": (torch.optim.SparseAdam, {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01}),
    "RMSprop": (RowwiseRMSprop, {"lr": 0.1, "alpha": 0.9, "eps": 0.01, "weight_decay": 0.1}),
}


def first_rows(count, width):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(0))


def ours(name, rows, *arguments, **options):
    embedding = stoker.Embedding(rows, None, *arguments, **options)
    return embedding, getattr(stoker.optim, name)([embedding], **CASES[name][1])


def theirs(name, rows):
    embedding = torch.nn.Embedding.from_pretrained(rows.clone(), freeze=False, sparse=True)
    oracle, options = CASES[name]
    return embedding, oracle(embedding.parameters(), **options)


def train(embedding, optimizer, steps, rank=0, ranks=1, ids=60, device="cpu"):
    """The ranks split each step's ids, which repeat, and together minimise the same loss."""
    for step in steps:
        random = torch.Generator().manual_seed(step)
        drawn = (torch.rand(ids, generator=random) ** 2 * embedding.num_embeddings).long()
        targets = torch.randn(ids, embedding.embedding_dim, generator=random)
        mine = slice(rank, None, ranks) if step != 2 else slice(0, ids * (rank == 0))
        optimizer.zero_grad()
        rows = embedding(drawn[mine].to(device))
        if len(rows):  # In step 2 only rank 0 has a gradient.
            (((rows - targets[mine].to(rows.device)) ** 2).sum() * ranks / ids).backward()
        optimizer.step()
    return embedding.state_dict()["weight"]
