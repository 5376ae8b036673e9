"""A node's /sys/fs/cgroup and /proc as plain files, in each layout that a kubelet can make."""

import shutil

MIB = 1 << 20
NET_DEV = """Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:    9999      10    0    0    0     0          0         0     9999      10    0    0    0     0       0          0
  eth0:12345678900    80    0    0    0     0          0         0     2000      20    0    0    0     0       0          0
  net1:     100       1    0    0    0     0          0         0       48       1    0    0    0     0       0          0
"""
# The pod's cgroup with a QoS class and without one, and the container's below it.
LAYOUTS = {
    "cgroupfs": ("kubepods/{qos}/pod{uid}", "kubepods/pod{uid}", "{id}"),
    "cgroup-root": ("a/b/kubepods/{qos}/pod{uid}", "a/b/kubepods/pod{uid}", "crio-{id}"),
    "systemd": (
        "kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}-pod{uid_}.slice",
        "kubepods.slice/kubepods-pod{uid_}.slice",
        "cri-containerd-{id}.scope",
    ),
    "systemd-crio": (
        "kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}-pod{uid_}.slice",
        "kubepods.slice/kubepods-pod{uid_}.slice",
        "crio-{id}.scope",
    ),
    "kind": (
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-{qos}.slice/kubelet-kubepods-{qos}-pod{uid_}.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{uid_}.slice",
        "docker-{id}.scope",
    ),
}


class NodeFiles:
    def __init__(self, folder, version=2, layout="systemd"):
        self.cgroups, self.proc = folder / "cgroup", folder / "proc"
        self._version, self._layout = version, LAYOUTS[layout]
        self.cgroups.mkdir(parents=True)
        self.proc.mkdir()
        if version == 2:
            (self.cgroups / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
        self.config = {"cgroup_path": self.cgroups, "proc_path": self.proc}

    def path(self, uid, container_id=None, qos="burstable"):
        with_qos, guaranteed, leaf = self._layout
        pod = (with_qos if qos else guaranteed).format(qos=qos, uid=uid, uid_=uid.replace("-", "_"))
        return f"{pod}/{leaf.format(id=container_id)}" if container_id else pod

    def write(self, path, peak=300 * MIB, oom_kills=0):
        """12.5 s of CPU, and 200 MiB in use, of which 50 are inactive cache."""
        files = _v2(peak, oom_kills) if self._version == 2 else _v1(peak, oom_kills)
        for name, text in files.items():
            hierarchy, _, name = name.rpartition("/")
            _replace(self.cgroups / hierarchy / path / name, text)

    def remove(self, path):
        for hierarchy in ("",) if self._version == 2 else ("memory", "cpu,cpuacct", "blkio"):
            shutil.rmtree(self.cgroups / hierarchy / path)

    def add_process(self, pid, path):
        line = f"0::/../../{path}\n" if self._version == 2 else f"4:memory:/{path}\n0::/\n"
        _replace(self.proc / str(pid) / "net" / "dev", NET_DEV)
        _replace(self.proc / str(pid) / "cgroup", line)


def _replace(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_name("new").write_text(text)
    file.with_name("new").replace(file)


def _v2(peak, oom_kills):
    return {
        "cpu.stat": "usage_usec 12500000\nuser_usec 12000000\nsystem_usec 500000\n"
        "nr_periods 40\nnr_throttled 10\nthrottled_usec 750000\nnr_bursts 0\nburst_usec 0\n",
        "memory.current": f"{200 * MIB}\n",
        "memory.stat": f"anon {100 * MIB}\nfile {100 * MIB}\ninactive_file {50 * MIB}\nactive_file 7\n",
        "memory.events": f"low 0\nhigh 0\nmax 31\noom 9\noom_kill {oom_kills}\noom_group_kill 0\n",
        "io.stat": "8:16 rbytes=1000 wbytes=300 rios=5 wios=3 dbytes=50 dios=1\n"
        "253:0 \n8:0 rbytes=24 wbytes=212 rios=1 wios=1 dbytes=0 dios=0 cost.vrate=100.00\n",
    } | ({"memory.peak": f"{peak}\n"} if peak else {})


def _v1(peak, oom_kills):
    return {
        "cpu,cpuacct/cpuacct.usage": "12500000000\n",
        "cpu,cpuacct/cpu.stat": "nr_periods 40\nnr_throttled 10\nthrottled_time 750000000\n",
        "memory/memory.usage_in_bytes": f"{200 * MIB}\n",
        "memory/memory.max_usage_in_bytes": f"{peak}\n",
        "memory/memory.stat": f"cache {100 * MIB}\ninactive_file 1\ntotal_inactive_file {50 * MIB}\n",
        "memory/memory.oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {oom_kills}\n",
        "blkio/blkio.throttle.io_service_bytes_recursive": "8:16 Read 1000\n8:16 Write 300\n"
        "8:16 Sync 1300\n8:16 Total 1300\n8:0 Read 24\n8:0 Write 212\n8:0 Total 236\nTotal 1536\n",
    }
