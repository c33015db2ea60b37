"""OpenCL through pyopencl."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pynvml
import pyopencl as cl

from ...common import limits
from ..protocol import CompileError, DeviceError
from .runtime import Buffer, Found, Runtime, refuse_forked_child

_SHUFFLES = {"khr": "cl_khr_subgroup_shuffle", "intel": "cl_intel_subgroups"}
_LARGEST_FILL = 2**30  # NVIDIA's driver hangs or fails on one of 2 GiB
OLD_POCL = "This PoCL is older than the processor. Install a newer one, such as conda-forge's pocl-cpu."


def listing() -> list[Found]:
    """The devices, and then each platform that fails when it is asked for its own."""
    devices, broken = _scan()
    if not devices and not broken:
        raise DeviceError(
            "No OpenCL platform offers a device. Install your GPU's OpenCL driver, or PoCL. In a container, "
            "name the folder with the driver's .icd file in OCL_ICD_VENDORS; with no writable home, give PoCL a "
            "folder in POCL_CACHE_DIR."
        )
    return [Found("opencl", index, **facts) for index, (_, facts) in enumerate(devices)] + broken


def try_compiler(index: int) -> None:
    OpenCLRuntime(index).compile("__kernel void nothing() {}")


def _scan() -> tuple[list[tuple[Any, dict[str, Any]]], list[Found]]:
    """Each device with its facts, GPUs first and then in the order of their platforms; and the broken platforms."""
    refuse_forked_child()
    devices, broken = [], []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for number, platform in enumerate(platforms):
        try:
            devices += [(device, _facts(device) | {"platform": number}) for device in platform.get_devices()]
        except cl.Error as error:
            problem = f"the platform {_ask(platform, 'name') or number!r} fails ({error}). Update or remove its driver."
            broken.append(Found("opencl", problem=problem))
    return sorted(devices, key=lambda entry: not entry[1]["is_gpu"]), broken


def _facts(device: Any) -> dict[str, Any]:
    extensions, pci_address, board = device.extensions.split(), None, None
    if "cl_nv_device_attribute_query" in extensions and (bus := _ask(device, "pci_bus_id_nv")) is not None:
        domain, slot = _ask(device, "pci_domain_id_nv") or 0, _ask(device, "pci_slot_id_nv") or 0
        pci_address = f"{domain:04x}:{bus:02x}:{slot >> 3:02x}.{slot & 7}"  # the slot is the device and its function
    if "cl_amd_device_attribute_query" in extensions:
        board = _ask(device, "board_name_amd")  # `name` is the chip's, such as gfx1030, which several boards share
        if place := _ask(device, "topology_amd"):
            pci_address = f"0000:{place.bus & 0xFF:02x}:{place.device:02x}.{place.function}"
    drawback = "it shares the processor's memory" if _ask(device, "host_unified_memory") else ""
    if device.platform.name == "OpenCLOn12":
        drawback = "it is Windows' layer over Direct3D, not the card's own driver"
    return {
        "model": (board or device.name).strip(),
        "memory": device.global_mem_size,
        "is_gpu": bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU,
        "drawback": drawback,
        "pci_address": pci_address,
    }


def _ask(subject: Any, question: str) -> Any:
    """An answer that a driver need not give."""
    try:
        return getattr(subject, question)
    except (cl.Error, AttributeError):
        return None


def _ignore_compiler_chatter() -> None:
    """pyopencl warns of any build log, and NVIDIA's is seldom empty. `catch_warnings` is not safe among threads."""
    if not any(action == "ignore" and kind is cl.CompilerWarning for action, _, kind, *_ in warnings.filters[:1]):
        warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)


class OpenCLRuntime(Runtime):
    dialect = "opencl"
    _errors = (cl.Error,)

    def __init__(self, index: int) -> None:
        super().__init__()
        device, facts = _scan()[0][index]
        self._device, self.name, self.model = device, f"opencl:{index}", facts["model"]
        self.is_gpu, self.pci_address = facts["is_gpu"], facts["pci_address"]
        with self.step("opening"):
            self._open(device)
        self._nvidia_card = None
        if self.pci_address:
            with suppress(pynvml.NVMLError):  # another maker's card
                pynvml.nvmlInit()
                self._nvidia_card = pynvml.nvmlDeviceGetHandleByPciBusId(self.pci_address)

    def _open(self, device: Any) -> None:
        extensions, chip = device.extensions.split(), device.name.strip()
        self.driver = f"{device.platform.name} {device.driver_version}, pyopencl {cl.VERSION_TEXT}"
        if chip != self.model:
            self.driver += f", {chip}"
        self._options = ["-w"]
        if device.platform.name == "Portable Computing Language" and device.driver_version.startswith("3."):
            self._options.append("-cl-opt-disable")  # its optimiser gets kernels with barriers wrong, or crashes
            self.driver += ", unoptimised"
        self.max_buffer, self.l2_bytes = device.max_mem_alloc_size, device.global_mem_cache_size
        self.memory_bytes = device.global_mem_size
        self.max_group, self.max_shared = device.max_work_group_size, device.local_mem_size
        self.exchanges = [path for path, extension in _SHUFFLES.items() if extension in extensions]
        self.exchanges = ["ptx"] * device.platform.name.startswith("NVIDIA") + self.exchanges + ["local"]
        # Compilers hide the sub-group functions from OpenCL C 1.2, which is their default.
        self._shuffle_options = ["-cl-std=CL3.0" if device.version.startswith("OpenCL 3") else "-cl-std=CL2.0"]
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def build_options(self, source: str) -> list[str]:
        return [*self._options, *self._shuffle_options * ("#define IGNEUM_EXCHANGE 1" in source)]

    def compile(self, source: str) -> Any:
        refuse_forked_child()
        _ignore_compiler_chatter()
        try:
            program: Any = cl.Program(self._context, source)
            return program.build(self.build_options(source), cache_dir=False)
        except cl.Error as error:
            cure = f" {OLD_POCL}" if "unknown target CPU" in str(error) else ""
            raise CompileError(f"{self.name} ({self.model}) could not compile a kernel:{cure}\n{error}") from None

    def kernel(self, module: Any, name: str, shared: int = 0) -> Any:
        with self.step(f"loading {name}"):
            return cl.Kernel(module, name)

    def describe(self, kernel: Any, group: int) -> dict[str, Any]:
        if not _SHUFFLES.keys() & self.exchanges:
            return {}
        try:
            question = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
            return {"sub_group": kernel.get_sub_group_info(self._device, question, (group,))}
        except cl.Error:
            return {}

    def enqueue(self, kernel: Any, threads: int, group: int, *arguments: Buffer | int) -> None:
        with self.step("launching"), self._lock:  # a kernel holds its arguments until it is queued
            for position, a in enumerate(arguments):
                kernel.set_arg(position, a.handle if isinstance(a, Buffer) else np.uint32(a))
            size = -(-threads // group) * group
            self._record(lambda: cl.enqueue_nd_range_kernel(self._queue, kernel, (size,), (group,)))

    def _finish(self, events: list[Any], doing: str) -> float:
        self._queue.flush()
        self._wait(lambda: events[-1].command_execution_status <= cl.command_execution_status.COMPLETE, doing)
        cl.wait_for_events(events)
        return (events[-1].profile.end - events[0].profile.start) / 1e9

    def fill(self, buffer: Buffer, byte: int, size: int) -> None:
        with self.step("filling a buffer"):
            for offset in range(0, size, _LARGEST_FILL):
                piece = min(_LARGEST_FILL, size - offset)
                cl.enqueue_fill_buffer(self._queue, buffer.handle, np.full(4, byte, np.uint8), offset, piece).wait()

    def free_memory(self) -> int:
        """OpenCL does not say what other programs hold. NVML does, and NVIDIA's driver dies if asked for too much."""
        free = self._device.global_mem_size - self.allocated
        if self._nvidia_card is not None:
            with suppress(pynvml.NVMLError):
                free = min(free, pynvml.nvmlDeviceGetMemoryInfo(self._nvidia_card).free)
        return free if self.is_gpu else min(free, limits.free_memory())

    def _allocate(self, size: int) -> Any:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def _write(self, buffer: Buffer, array: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, buffer.handle, array, is_blocking=True)

    def _read(self, buffer: Buffer, array: np.ndarray, offset: int) -> None:
        cl.enqueue_copy(self._queue, array, buffer.handle, src_offset=offset, is_blocking=True)
