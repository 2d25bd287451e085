"""How a step's rows are dealt among the ranks."""

import numpy as np
import pytest
import torch

from rankyard.runner.bert.loop.loader import own_share
from rankyard.runner.bert.world import World


@pytest.mark.parametrize(("rows", "ranks"), [(64, 2), (37, 3), (3, 8)])
def test_each_row_goes_to_one_rank_and_their_tokens_differ_by_less_than_a_row(rows, ranks):
    lengths = np.sort(np.random.default_rng(0).integers(3, 128, rows))  # Consecutive shares would be far apart.
    shares = [own_share(lengths, World(rank, ranks, torch.device("cpu"))) for rank in range(ranks)]
    assert sorted(np.concatenate(shares)) == list(range(rows))
    assert np.ptp([len(share) for share in shares]) <= 1
    assert np.ptp([lengths[share].sum() for share in shares]) <= lengths.max()
