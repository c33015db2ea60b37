"""Power, clocks and throttling, where NVML answers."""

import time
from typing import Any

import numpy as np
import pynvml

from .device import Device
from .protocol import Miner

_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "temperature", 0x40: "temperature", 0x80: "power brake"}


def measure_power(device: Device, miner: Miner, batch: int, seconds: float = 1.5) -> dict[str, Any]:
    """Run the miner without pause and read the card's energy counter. Empty where there is none to read.

    The counter moves about ten times a second, too slowly for a timed launch, so this is a run of its own.
    """
    if device.pci_address is None:
        return {}
    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByPciBusId(device.pci_address)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(card)
    except pynvml.NVMLError:
        return {}
    readings: list[tuple[float, ...]] = []
    reasons, random = 0, np.random.default_rng()
    while len(readings) < 3 or readings[-1][0] - readings[0][0] < seconds:
        miner.launch(int(random.integers(2**32)), batch)
        clocks = [pynvml.nvmlDeviceGetClockInfo(card, kind) for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)]
        readings.append((time.perf_counter(), pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3, *clocks))
        reasons |= pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
    pynvml.nvmlShutdown()
    times, joules, core, memory = np.array(readings).T
    watts = np.polyfit(times - times[0], joules - joules[0], 1)[0]
    return {
        "watts": watts,
        "joules_per_hash": watts * (times[-1] - times[0]) / (batch * (len(times) - 1)),
        "core_mhz": np.median(core),
        "memory_mhz": np.median(memory),
        "throttling": ", ".join(sorted({name for bit, name in _THROTTLES.items() if reasons & bit})) or "none",
    }
