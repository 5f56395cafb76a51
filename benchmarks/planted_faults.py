"""Planted faults that `validate` and Polygraphy catch: `python -m benchmarks.planted_faults`.

Both tools compare the right model with the faulty one in onnxruntime. The table goes into docs/validation.md.
"""

import onnx
import onnx_ir as ir
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.common import TensorMetadata
from polygraphy.comparator import Comparator, DataLoader
from polygraphy.logger import G_LOGGER

import trtscatter
from tests.support.faults import FAULTS, Fault
from trtscatter.graph.analysis import analyse
from trtscatter.profiles import Profile
from trtscatter.validation.reference import make_runnable_as_written


def polygraphy_differs(first: onnx.ModelProto, second: onnx.ModelProto, shapes: dict[str, list[int]]) -> bool:
    """Its default data and comparison. Both tools get the same help with float16, which onnxruntime lacks."""
    models = [make_runnable_as_written(analyse(ir.from_proto(model), Profile())) for model in (first, second)]
    runners = [OnnxrtRunner(SessionFromOnnx(ir.to_proto(model).SerializeToString())) for model in models]
    metadata = TensorMetadata()
    for name, shape in shapes.items():
        metadata.add(name, None, shape)
    results = Comparator.run(runners, DataLoader(input_metadata=metadata))
    return not Comparator.compare_accuracy(results)


def validate_differs(first: onnx.ModelProto, second: onnx.ModelProto, options: dict) -> bool:
    return trtscatter.validate(first, fixed=second, build=False, **options).stage("fixed").status == "failed"


def verdicts(fault: Fault, other: onnx.ModelProto) -> list[bool]:
    return [
        polygraphy_differs(fault.right, other, {}),
        polygraphy_differs(fault.right, other, fault.shapes(1)),
        validate_differs(fault.right, other, {}),
        validate_differs(fault.right, other, fault.options),
    ]


def main() -> None:
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    caught = {name: verdicts(fault, fault.wrong) for name, fault in FAULTS.items()}
    alarms = [verdicts(fault, fault.right) for fault in FAULTS.values()]
    print("| Fault | Polygraphy | Polygraphy, opt shapes | `validate` | `validate`, profile |")
    print("| --- | --- | --- | --- | --- |")
    for name, row in caught.items():
        print(f"| {name} |", " | ".join("caught" if found else "-" for found in row), "|")
    for title, rows in (
        (f"**Caught, of {len(FAULTS)}**", caught.values()),
        ("Alarms on the right model", alarms),
    ):
        print(f"| {title} |", " | ".join(str(sum(column)) for column in zip(*rows, strict=True)), "|")


if __name__ == "__main__":
    main()
