"""Metrics that accumulate over batches and ranks."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

from oracles.ranks import on_ranks
from stoker.training.metrics import AUROC, LOSS, Tally, paired

SCORES = np.random.default_rng(0).integers([[2], [0]], 9, (2, 50))
ROWS = torch.tensor(np.stack([SCORES.flatten(), np.arange(100) < 50], axis=1)).float()
EXPECTED = {"loss": SCORES.mean(), "auroc": mannwhitneyu(*SCORES).statistic / 50**2}


def tallied(rank, size, shares):
    tally = Tally([LOSS, AUROC])
    for rows in ROWS.split(shares)[rank].split(7) if shares[rank] else ():
        scores = paired(rows[:, 1], rows[:, 0])
        tally.add({"loss": rows[:, 0].sum(), "scores": scores, "unmeasured": rows}, len(rows))
    return tally.values()


def test_batches_of_any_size_give_the_mean_and_mann_and_whitneys_statistic():
    assert tallied(0, 1, [100]) == pytest.approx(EXPECTED)


def test_ranks_pool_their_examples_though_one_has_a_single_class_and_one_none():
    assert on_ranks(3, tallied, [30, 0, 70]) == [pytest.approx(EXPECTED)] * 3


def auroc(rows):
    tally = Tally([AUROC])
    tally.add({"scores": paired(rows[:, 1], rows[:, 0])}, len(rows))
    return tally.values()["auroc"]


def test_auroc_is_unknown_without_both_classes_and_nan_with_a_nan():
    assert auroc(ROWS[:50]) is auroc(ROWS[50:]) is None
    assert math.isnan(auroc(ROWS.where(ROWS != 8, math.nan)))
