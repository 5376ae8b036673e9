"""The real pynvml runs here. Only the driver's C library below it is a stand-in."""

from dataclasses import dataclass, field

import pynvml
import pytest

from tests.support.programs import wait_for

GIB = 1 << 30
ONE_GPU = {"limits": {"nvidia.com/gpu": "1"}}


@dataclass
class Gpu:
    memory_by_pid: dict = field(default_factory=dict)
    percent: int = 0
    samples: list = field(default_factory=list)  # PID and percent
    is_mig: bool = False
    is_lost: bool = False


class Driver:
    """libnvidia-ml's functions: results go through pointers, and lists are sized by a first call."""

    def __init__(self):
        self.gpus = []

    def nvmlInitWithFlags(self, flags):
        return pynvml.NVML_SUCCESS

    def nvmlShutdown(self):
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.gpus)
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetHandleByIndex_v2(self, index, device):
        device._obj.index = index.value
        return (
            pynvml.NVML_ERROR_GPU_IS_LOST if self.gpus[index.value].is_lost else pynvml.NVML_SUCCESS
        )

    def nvmlDeviceGetUUID(self, device, text, size):
        text.value = b"GPU-%d" % device.index
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetUtilizationRates(self, device, rates):
        gpu = self.gpus[device.index]
        rates._obj.gpu = gpu.percent
        return pynvml.NVML_ERROR_NOT_SUPPORTED if gpu.is_mig else pynvml.NVML_SUCCESS

    def nvmlDeviceGetMemoryInfo(self, device, memory):
        memory._obj.total = 80 * GIB
        return (
            pynvml.NVML_ERROR_NO_PERMISSION
            if self.gpus[device.index].is_mig
            else pynvml.NVML_SUCCESS
        )

    def nvmlDeviceGetComputeRunningProcesses_v3(self, device, count, processes):
        sizes = self.gpus[device.index].memory_by_pid
        count._obj.value = len(sizes)
        if sizes and processes is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for at, (pid, size) in enumerate(sizes.items()):
            processes[at].pid, processes[at].usedGpuMemory = pid, -1 if size is None else size
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetProcessUtilization(self, device, samples, count, since):
        gpu = self.gpus[device.index]
        if gpu.is_mig or not gpu.samples:
            return pynvml.NVML_ERROR_NOT_SUPPORTED if gpu.is_mig else pynvml.NVML_ERROR_NOT_FOUND
        count._obj.value = len(gpu.samples)
        if samples is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for at, (pid, percent) in enumerate(gpu.samples):
            samples[at].pid, samples[at].smUtil, samples[at].timeStamp = (
                pid,
                percent,
                since.value + 1,
            )
        return pynvml.NVML_SUCCESS


@pytest.fixture
def gpus(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(pynvml, "nvmlLib", driver)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return driver.gpus


def gpu_values(node, pod):
    return {
        (s.name.removeprefix("training_pod_gpu_"), s.labels.get("gpu")): s.value
        for s in node.samples(pod)
        if "_gpu_" in s.name
    }


def test_the_only_user_of_each_gpu_gets_all_its_use(gpus, node):
    pod = node.add_pod("p", {"limits": {"nvidia.com/gpu": "2"}}, pid=10)
    node.files.add_process(11, node.cgroup(pod))
    gpus += [Gpu({10: GIB, 11: 2 * GIB}, percent=90), Gpu({11: None}, percent=40)]
    node.start().reaches("p", gpu_memory_used_bytes=3 * GIB)
    assert gpu_values(node, "p") == {
        ("limit", None): 2,
        ("utilization_ratio", "GPU-0"): 0.9,
        ("memory_used_bytes", "GPU-0"): 3 * GIB,
        ("memory_capacity_bytes", "GPU-0"): 80 * GIB,
        ("utilization_ratio", "GPU-1"): 0.4,
        ("memory_capacity_bytes", "GPU-1"): 80 * GIB,
    }


def test_a_shared_gpu_is_split_by_process_and_no_samples_mean_idle(gpus, node):
    node.add_pod("a", pid=10)
    node.add_pod("b", pid=20)
    gpus.append(
        Gpu({10: GIB, 20: 2 * GIB}, percent=80, samples=[(10, 50), (10, 70), (20, 20), (0, 0)])
    )
    node.start().reaches("a", gpu_utilization_ratio=0.6, gpu_memory_used_bytes=GIB)
    node.reaches("b", gpu_utilization_ratio=0.2, gpu_memory_used_bytes=2 * GIB)
    gpus[0].samples = []
    node.reaches("a", gpu_utilization_ratio=0)


def test_under_mig_there_is_memory_but_no_utilization(gpus, node):
    node.add_pod("a", pid=10)
    node.add_pod("b", pid=20)
    gpus.append(Gpu({10: GIB, 20: GIB}, is_mig=True))
    node.start().reaches("a", gpu_memory_used_bytes=GIB, gpu_utilization_ratio=None)


def test_a_gpu_never_opened_is_idle_unless_some_use_cannot_be_traced(gpus, node):
    node.add_pod("p", ONE_GPU, pid=10)
    gpus.append(Gpu())
    node.start().reaches("p", gpu_utilization_ratio=0)
    gpus[0] = Gpu({999: GIB}, percent=90)
    node.reaches("p", gpu_utilization_ratio=None)
    assert node.context.stats.warnings["gpu"]


def test_a_lost_gpu_does_not_hide_the_others(gpus, node):
    node.add_pod("p", pid=10)
    gpus += [Gpu(is_lost=True), Gpu({10: GIB}, percent=50)]
    node.start().reaches("p", gpu_utilization_ratio=0.5)
    assert node.context.stats.warnings["gpu"]


def test_with_no_driver_the_figures_are_quietly_absent(node, monkeypatch):
    asked = []

    def missing_library(name):
        asked.append(name)
        raise OSError(name)

    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", missing_library)
    node.add_pod("p", ONE_GPU, pid=10)
    node.start().reaches("p", up=1)
    wait_for(lambda: asked)
    assert gpu_values(node, "p") == {("limit", None): 1}
    assert not node.context.stats.warnings
