"""Findings that come from building an engine."""

from trtscatter.rules.rule import Rule

PARSER_REFUSAL = Rule(
    code="TS401",
    title="TensorRT's parser refused the model",
    explanation="""
    The installed TensorRT could not import a node. The message is TensorRT's own, without its
    source locations. A refusal that a rule has reported already is not repeated.
    """,
    help="replace the operation in the model, or give TensorRT a plugin for it",
)

BUILD_FAILURE = Rule(
    code="TS402",
    title="TensorRT's builder failed",
    explanation="""
    TensorRT parsed the model and then failed or crashed while building. The message is TensorRT's
    own. A profile whose shapes the model cannot take is a common cause.
    """,
    help="check that the model runs at the min, opt and max shapes",
)

GUESSED_PROFILE = Rule(
    code="TS403",
    title="shapes were guessed",
    explanation="""
    An engine takes only the shapes of its profile. For a dynamic input that was given none, the
    build uses the shapes of --load-inputs, else a small range. The rewrites never rely on a guess.
    """,
    help="give the real range with --trt-min-shapes, --trt-opt-shapes and --trt-max-shapes",
)

DECIDING_PRODUCT = Rule(
    code="TS405",
    title="a matrix product decides an index",
    explanation="""
    TensorRT rounds the inputs of a float32 matrix product or convolution to TF32, which has ten bits.
    Where the result becomes an integer, by a cast, ArgMax, a sort or a mask, that can choose another bin
    or row than PyTorch does. So such a model is built without TF32. --tf32 and --fp16 ask for that rounding,
    and this is then a warning. --bf16 leaves a product in float32 if its result is cast to an integer, and
    warns of the others.
    """,
    help="--tf32 allows it, for speed; give trtexec --noTF32 if you build the model there",
)
