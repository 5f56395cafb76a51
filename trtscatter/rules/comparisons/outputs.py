"""Findings that come from running a model or an engine and looking at its outputs."""

from trtscatter.rules.rule import Rule

FIXED_DIFFERS = Rule(
    code="TS501",
    title="the fixed model differs from the original",
    explanation="""
    On the CPU a rewritten part of the model gave other results than the original's from the same
    tensors, or the fixed model did not run. It counts even if later layers hid it on these inputs.
    `fix` and `convert` write nothing then. It is also reported for a changed weight, for inputs or
    outputs in another order, for axes that take fewer sizes, and for a check that fails on valid inputs.
    """,
    help="if `trtscatter fix` made this model, please report it with the original",
)

EXPECTED_DIFFERS = Rule(
    code="TS502",
    title="the model differs from the saved outputs",
    explanation="""
    On the inputs of --load-inputs, the model gives other outputs on the CPU than those of
    --load-outputs. TensorRT has no part in it: the export changed the meaning, or the outputs
    belong to other inputs or weights. Where there is a fixed model, that is the one judged.
    """,
    help="export again with `trtscatter export`, and check that the module was in eval mode",
)

DOES_NOT_RUN = Rule(
    code="TS503",
    title="the model does not run on the CPU",
    explanation="""
    onnxruntime stopped, so these inputs were not compared. It is an error for inputs that you gave.
    For generated inputs it is a warning: they may be invalid in a way that the graph does not show,
    or the model may not take the profile's shapes. A traced model that runs only on the inputs of
    its export, such as a mixture of experts with frozen routing, shows up here too. A comparison that
    lacks a given set, or the profile's min, opt or max shapes, does not pass.
    """,
    help="give real inputs with --load-inputs, or valid ranges with --val-range and the profile",
)

ENGINE_DIFFERS = Rule(
    code="TS504",
    title="the engine differs from the model",
    explanation="""
    On the same inputs the TensorRT engine and the original model in onnxruntime gave different
    outputs. To find the node, a second engine is built that also returns the inner tensors.
    `convert` writes no engine then.
    """,
    help="--save-repro DIR cuts the node out; for a float16 engine use --fp16, or --rtol and --atol",
)

ENGINE_UNUSABLE = Rule(
    code="TS505",
    title="the engine does not load or run",
    explanation="""
    An engine loads only in the runtime and version that built it, with its plugins registered. It
    takes only the shapes of its profile. Where the machine is the obstacle, as with an old driver or
    another kind of GPU, the stage is skipped and there is no finding.
    """,
    help="build the engine on this machine from this model, with `trtscatter convert`",
)

NON_FINITE = Rule(
    code="TS506",
    title="a NaN or an infinity from finite inputs",
    explanation="""
    The model itself makes this value, on the CPU, although its inputs and constants have none. The
    node is where it first appears. An empty bin that is divided by its count is a common cause.
    """,
    help="clamp the node's input; or if such inputs cannot occur, say so with --val-range",
)

NOT_COMPARED = Rule(
    code="TS507",
    title="some inputs were not compared",
    explanation="""
    A tensor would have been too large for the CPU; or a generated set cannot show a fault in an
    engine. It wrote one element twice or had a negative index where TensorRT promises nothing, or
    rounding alone could move its outputs too far to judge them. A comparison that lacks a given set,
    or the profile's min, opt or max shapes, does not pass.
    """,
    help="if real indices can repeat or be negative, fix and validate with --harden",
)
