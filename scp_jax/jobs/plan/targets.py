"""The devices to compile for: this machine's, or those of a TPU that is not here."""

import importlib.util
import os
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

from scp_jax.runtime.devices import Devices
from scp_jax.runtime.errors import UserError

# A chip's memory in GiB, from Cloud TPU's documentation. The compiler refuses a step beyond it.
_CHIP_MEMORY = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}
_EXAMPLES = "such as v5e:2x2, v6e:4x4, v4:2x2x1 or v5p:2x2x2"
# libtpu warns without the first two, though the topology alone counts. Its lock guards real chips.
_WITHOUT_A_CHIP = {
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "TPU_LOG_DIR": "disabled",
}


class Target(NamedTuple):
    name: str
    devices: Devices
    memory: int  # Bytes for each device.
    platform: str


def this_machine() -> Target:
    devices = Devices()
    shared = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(devices)
    kind = jax.devices()[0].device_kind
    return Target(kind, devices, devices.memory() or shared, jax.default_backend())


def tpu(topology: str) -> Target:
    """Describes a TPU to compile for. Call this before JAX has looked for devices."""
    match = re.fullmatch(r"(\w+):[1-9]\d?(x[1-9]\d?){1,2}", topology := topology.strip().lower())
    if not match or match[1] not in _CHIP_MEMORY:
        raise UserError(f"--topology cannot be {topology!r}. Give a chip and a shape, {_EXAMPLES}.")
    if importlib.util.find_spec("libtpu") is None:
        raise UserError(
            "--topology needs libtpu, the TPU's compiler, which runs on Linux. Install scp-jax "
            "with its tpu extra in an environment of its own: pip install '.[tpu]'."
        )
    # libtpu would look for a real TPU, and ask a cloud's metadata server about it.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    for name, value in _WITHOUT_A_CHIP.items():
        os.environ.setdefault(name, value)
    jax.config.update("jax_platforms", "cpu")
    # What is compiled for an absent chip cannot be loaded again.
    jax.config.update("jax_enable_compilation_cache", False)
    # A real v4 shows its two cores as one device.
    cores = {"chip_config_name": "megacore"} if match[1] == "v4" else {}
    try:
        chips = topologies.get_topology_desc(topology, "tpu", **cores).devices
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"libtpu has no {topology} ({reason}). Give one {_EXAMPLES}.") from None
    return Target(f"TPU {topology}", Devices(chips), _CHIP_MEMORY[match[1]] * 2**30, "tpu")
