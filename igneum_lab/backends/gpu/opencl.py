"""OpenCL through pyopencl."""

import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from ..protocol import DeviceError
from .runtime import Buffer, Runtime

_SHUFFLES = {"khr": "cl_khr_subgroup_shuffle", "intel": "cl_intel_subgroups"}
OLD_POCL = "This PoCL is older than the processor. Install a newer one, such as conda-forge's pocl-cpu."


def _all_devices() -> list[Any]:
    """GPUs first, then in the order of their platforms."""
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        found = []
    if not found:
        raise DeviceError(
            "No OpenCL platform offers a device. Install your GPU's OpenCL driver, or PoCL. In a container, "
            "name the folder with the driver's .icd file in OCL_ICD_VENDORS."
        )
    return sorted(found, key=lambda device: not _is_gpu(device))


def _is_gpu(device: Any) -> bool:
    return bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU


def listing() -> list[dict[str, Any]]:
    return [{"model": d.name.strip(), "is_gpu": _is_gpu(d), "memory": d.global_mem_size} for d in _all_devices()]


class OpenCLRuntime(Runtime):
    dialect = "opencl"
    _errors = (cl.Error,)

    def __init__(self, index: int) -> None:
        super().__init__()
        self._device = device = _all_devices()[index]
        extensions = device.extensions.split()
        self.name, self.model, self.is_gpu = f"opencl:{index}", device.name.strip(), _is_gpu(device)
        self.driver = f"{device.platform.name} {device.driver_version}, pyopencl {cl.VERSION_TEXT}"
        self._options = ["-w"]
        if device.platform.name == "Portable Computing Language" and device.driver_version.startswith("3."):
            self._options.append("-cl-opt-disable")  # its optimiser gets kernels with barriers wrong, or crashes
            self.driver += ", unoptimised"
        nvidia = "cl_nv_device_attribute_query" in extensions
        self.pci_address = (
            f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"
            if nvidia
            else None
        )
        self.max_buffer, self.l2_bytes = device.max_mem_alloc_size, device.global_mem_cache_size
        self.max_group, self.max_shared = device.max_work_group_size, device.local_mem_size
        self.exchanges = [path for path, extension in _SHUFFLES.items() if extension in extensions] + ["local"]
        # Compilers hide the sub-group functions from OpenCL C 1.2, which is their default.
        self._shuffle_options = ["-cl-std=CL3.0" if device.version.startswith("OpenCL 3") else "-cl-std=CL2.0"]
        self._events: list[Any] = []
        with self.step("opening"):
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def build_options(self, source: str) -> list[str]:
        return [*self._options, *self._shuffle_options * ("#define IGNEUM_EXCHANGE 1" in source)]

    def compile(self, source: str) -> Any:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program: Any = cl.Program(self._context, source)
                return program.build(self.build_options(source), cache_dir=False)
        except cl.Error as error:
            cure = f"\n{OLD_POCL}" if "unknown target CPU" in str(error) else ""
            raise DeviceError(f"{self.name} ({self.model}) could not compile a kernel:\n{error}{cure}") from None

    def kernel(self, module: Any, name: str, shared: int = 0) -> Any:
        with self.step(f"loading {name}"):
            return cl.Kernel(module, name)

    def describe(self, kernel: Any, group: int) -> dict[str, Any]:
        if self.exchanges == ["local"]:
            return {}
        try:
            question = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
            return {"sub_group": kernel.get_sub_group_info(self._device, question, (group,))}
        except cl.Error:
            return {}

    def enqueue(self, kernel: Any, threads: int, group: int, *arguments: Buffer | int) -> None:
        with self.step("launching"):
            for position, a in enumerate(arguments):
                kernel.set_arg(position, a.handle if isinstance(a, Buffer) else np.uint32(a))
            size = -(-threads // group) * group
            self._events.append(cl.enqueue_nd_range_kernel(self._queue, kernel, (size,), (group,)))

    def finish(self, doing: str) -> float:
        events, self._events = self._events, []
        with self.step(doing):
            self._queue.flush()
            self._wait(lambda: events[-1].command_execution_status <= cl.command_execution_status.COMPLETE, doing)
            cl.wait_for_events(events)
            return (events[-1].profile.end - events[0].profile.start) / 1e9

    def fill(self, buffer: Buffer, byte: int, size: int) -> None:
        with self.step("filling a buffer"):
            cl.enqueue_fill_buffer(self._queue, buffer.handle, np.full(4, byte, np.uint8), 0, size).wait()

    def free_memory(self) -> int:
        return self._device.global_mem_size - self.allocated  # OpenCL does not say what others hold

    def _allocate(self, size: int) -> Any:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def _write(self, buffer: Buffer, array: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, buffer.handle, array, is_blocking=True)

    def _read(self, buffer: Buffer, array: np.ndarray, offset: int) -> None:
        cl.enqueue_copy(self._queue, array, buffer.handle, src_offset=offset, is_blocking=True)
