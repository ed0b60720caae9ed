"""Which interface a rank listens on, whoever launched it."""

import os
from types import SimpleNamespace

import psutil
import pytest
from torch.distributed import HashStore

from stoker.training.job import meeting


@pytest.mark.parametrize(("other", "interface"), [("192.0.2.1", "lo"), ("192.0.2.2", "eth7")])
def test_ranks_leave_loopback_only_for_another_machine(monkeypatch, other, interface):
    """As under `srun`, which names the master by its public address and sets no local size."""
    monkeypatch.setattr(os, "environ", {"MASTER_ADDR": "master"})
    monkeypatch.setattr(meeting, "_address_towards", lambda _: "192.0.2.1")
    interfaces = {"eth7": [SimpleNamespace(address="192.0.2.1")]}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    store = HashStore()
    store.set("address/1", other)
    meeting.choose_interface(store, 0, 2)
    assert os.environ["GLOO_SOCKET_IFNAME"] == interface
