"""`trtscatter doctor`: what is installed, and which stages can run here."""

import platform
from importlib import metadata

import numpy as np
import onnx
import onnx_ir as ir

from trtscatter.api.validate import validate
from trtscatter.errors import UnavailableError
from trtscatter.findings import Stage
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.plugin_library import built_library
from trtscatter.target import Target

_PACKAGES = {
    **{name: [name] for name in ("numpy", "onnx", "onnx-ir", "onnx-graphsurgeon", "polygraphy")},
    "onnxruntime": ["onnxruntime", "onnxruntime-gpu"],
    "tensorrt": ["tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11"],
    "tensorrt-rtx": ["tensorrt-rtx", "tensorrt-rtx-cu13", "tensorrt-rtx-cu12"],
    "torch": ["torch"],
}
_GATHER = """<ir_version: 8, opset_import: ["": 17]>
doctor (float[8] data, int32[4] index) => (float[4] out) { out = Gather(data, index) }"""


def environment(version: str) -> dict[str, str]:
    found = {"trtscatter": version, "python": f"{platform.python_version()} on {platform.platform()}"}
    for title, names in _PACKAGES.items():
        installed = {name: each.version for name in names for each in metadata.distributions(name=name)}
        versions = [version + f" ({name})" * (name != title) for name, version in installed.items()]
        found[title] = ", ".join(versions) or "not installed"
        if title == "onnxruntime" and len(installed) > 1:
            found[title] += "; these overwrite each other's files, so keep only one"
    machine = this_machine()
    found["driver"] = (
        "not found" if machine.driver is None else "for CUDA up to {}.{}".format(*machine.driver)
    )
    found["gpu"] = machine.missing_gpu or str(machine.gpu)
    found["cuda-runtime"] = str(
        machine.cuda_runtime or "none from pip; a CUDA toolkit's is used, if there is one"
    )
    try:
        found["plugin"] = str(built_library())
    except UnavailableError:
        found["plugin"] = "not built; only --strategy plugin needs it"
    return found


def try_stages(target: Target, require_gpu: bool) -> list[Stage]:
    """Run each stage of `validate` on a one-node model, and return the outcome of each."""
    model = ir.from_proto(onnx.parser.parse_model(_GATHER))
    data, index = np.arange(8, dtype=np.float32), np.array([7, 0, 3, 3], np.int32)
    report = validate(
        model,
        fixed=model,
        inputs={"data": data, "index": index},
        outputs={"out": data[index]},
        generate=False,
        require_gpu=require_gpu,
        target=target.name,
    )
    problems = "; ".join(finding.message for finding in report.findings if finding.severity == "error")
    return [
        Stage(name=stage.name, status="failed", reason=problems or stage.reason)
        if stage.status == "failed"
        else stage
        for stage in report.stages
    ]
