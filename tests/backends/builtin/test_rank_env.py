"""What NCCL's and XCCL's ranks are told."""

import pytest

from c10d_cts.backends.builtin import GLOO, NCCL, XCCL
from c10d_cts.backends.descriptor import RankPlacement
from c10d_cts.backends.network_address import HOST_ADDRESS
from c10d_cts.backends.visible_devices import visible


def test_nccl_runs_in_each_mode_with_each_init():
    modes = [(v.env[NCCL.nonblocking.variable], v.bind_device) for v in NCCL.variants]
    assert sorted(modes) == [("0", False), ("0", True), ("1", False), ("1", True)]


def test_only_nccl_ranks_that_share_a_gpu_pose_as_hosts():
    first, second = (NCCL.rank_env(RankPlacement(index, index, 2, True)) for index in range(2))
    assert first["NCCL_HOSTID"] != second["NCCL_HOSTID"]
    assert first["NCCL_SOCKET_IFNAME"] == "lo"
    assert not [
        name for name in NCCL.rank_env(RankPlacement(0, 0, 2, False)) if name.startswith("NCCL_")
    ]


def test_nccl_ranks_on_several_hosts_are_not_kept_to_loopback(monkeypatch):
    monkeypatch.setenv(HOST_ADDRESS, "127.0.0.2")
    assert "NCCL_SOCKET_IFNAME" not in NCCL.rank_env(RankPlacement(0, 0, 2, True))


def test_users_own_watchdog_setting_stands(monkeypatch):
    name, placement = "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", RankPlacement(0, 0, 2, False)
    monkeypatch.delenv(name, raising=False)
    assert name in NCCL.rank_env(placement)
    monkeypatch.setenv(name, "5000")
    assert name not in NCCL.rank_env(placement)


def test_xccl_rank_is_told_its_place_on_its_host(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    env = XCCL.rank_env(RankPlacement(index=5, local_rank=1, local_size=4, shares_device=False))
    assert (env["CCL_LOCAL_RANK"], env["CCL_LOCAL_SIZE"]) == ("1", "4")
    assert env["CCL_PROCESS_LAUNCHER"] == "none"


@pytest.mark.parametrize("name", ["MPI_LOCALRANKID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"])
def test_xccl_rank_of_an_mpi_launcher_is_left_alone(monkeypatch, name):
    monkeypatch.setenv(name, "0")
    assert XCCL.rank_env(RankPlacement(0, 0, 2, False)) == {}


def test_claims_follow_the_device():
    on = {target.device: target.features for target in GLOO.targets()}
    assert "tags" in on["cpu"] - on["cuda"]
    assert "streams" in on["cuda"] - on["cpu"]


def test_visible_devices_keep_the_users_names_and_order(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-b1, 3,-1,0")
    assert visible("cuda", 2) == ["GPU-b1", "3"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible("cuda", 2) == ["0", "1"]
