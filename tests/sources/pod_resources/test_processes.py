from forwarder.sources.pod_resources.processes import Processes, Traffic
from tests.support.node_files import NET_DEV

UID = "3d6c83f2-fc50-461a-8542-c3878a8c3b66"


def test_an_interface_may_have_any_name_that_the_kernel_allows(tmp_path):
    (tmp_path / "7/net").mkdir(parents=True)
    (tmp_path / "7/cgroup").write_text(f"0::/kubepods/pod{UID}/{'c' * 64}\n")
    (tmp_path / "7/net/dev").write_text(NET_DEV.replace("net1", "net\x1c1"))
    processes = Processes(tmp_path)
    processes.search()
    assert processes.traffic(UID) == Traffic(12345679000, 2048)
