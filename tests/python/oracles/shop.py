"""A small database, with labels that only the ages of its rows can explain."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
DAYS = range(60, 360, 30)
"""Those of the labels. A single table of them is split before the last three."""

# No module could be named after two of these tables.
SCHEMA = """
[tables.customers]
key = "id"
categorical = "tier"
[tables.orders]
key = "id"
time = "placed"
categorical = "channel"
references = [{ columns = "customer", table = "customers" }]
[tables.items]
key = "id"
references = [
  { columns = "order", table = "orders" },
  { columns = "product", table = "all.products" },
]
[tables."all.products"]
key = "id"
[tables.addresses]
key = "id"
references = [{ columns = "customer", table = "customers" }]
"""


def day(number):
    return START + pd.to_timedelta(number, "D")


def orders(random, ids, after):
    return pd.DataFrame(
        {
            "id": ids,
            "customer": [f"c{number}" for number in random.integers(80, size=len(ids))],
            "placed": day(random.integers(after + 1, 400, len(ids))),
            "amount": random.lognormal(size=len(ids)).round(2),
            "channel": [f"h{number}" for number in random.integers(40, size=len(ids))],
        }
    )


def items(random, ids, among):
    columns = {
        "order": random.choice(among, len(ids)),
        "product": random.integers(9, size=len(ids)),
    }
    return pd.DataFrame({"id": ids, **columns, "count": random.integers(1, 5, len(ids))})


def shop():
    random, names = np.random.default_rng(0), [f"c{number}" for number in range(80)]
    own = {"tier": random.choice(["gold", "plain"], 80), "score": random.normal(size=80)}
    homes = {"customer": random.choice(names, 600), "floor": random.integers(9, size=600)}
    return {
        "customers": pd.DataFrame({"id": names, **own}),
        "orders": orders(random, np.arange(1200) * 2, after=0),
        "items": items(random, np.arange(2000) * 2, np.arange(1200) * 2),
        "all.products": pd.DataFrame({"id": range(9), "price": random.random(9)}),
        "addresses": pd.DataFrame({"id": range(600), **homes}),
    }


def labels(tables):
    """`recent` counts a customer's orders of the 20 days before, and `active` says if any."""
    rows = pd.merge(tables["customers"].id, pd.Series(day(list(DAYS)), name="date"), how="cross")
    rows = rows.rename(columns={"id": "customer"})
    pairs = rows.merge(tables["orders"], on="customer", how="left")
    pairs["recent"] = (pairs.date - pairs.placed).dt.days.between(0, 20)
    rows = pairs.groupby(["customer", "date"], as_index=False).recent.sum()
    return rows.assign(active=(rows.recent > 0).astype(int))


def with_another_future(tables, after, seed):
    """Orders after that day go, change and come, with new scales, gaps and categories."""
    random, old, lines = np.random.default_rng(seed), tables["orders"], tables["items"]
    past = old[old.placed <= day(after)]
    free = np.setdiff1d(np.arange(2400), past.id)
    future = orders(random, random.choice(free, random.integers(50, 900), replace=False), after)
    future.amount = (future.amount * 1e6).where(random.random(len(future)) < 0.8)
    future.channel = future.channel.where(random.random(len(future)) < 0.5, "a new one")
    lines = lines[lines.order.isin(past.id)]
    free = np.setdiff1d(np.arange(4000), lines.id)
    added = items(random, random.choice(free, 700, replace=False), future.id)
    added["count"] *= 1000
    return tables | {"orders": pd.concat([past, future]), "items": pd.concat([lines, added])}


def write(tables, folder, schema=SCHEMA):
    """Gives the arguments of `stoker import`, of which the last is the store."""
    (folder / "db").mkdir(parents=True)
    for name, rows in tables.items():
        rows.to_parquet(folder / "db" / f"{name}.parquet", index=False)
    (folder / "schema.toml").write_text(schema)
    return [folder / "db", "--schema", folder / "schema.toml", "--out", folder / "store"]
