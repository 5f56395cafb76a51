"""Models that break one limit each, and that `fix` can say another way."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.graphs import parse


@dataclass(frozen=True)
class Form:
    """A named size is 5. `last` is the newest target with the limit, and `first_free` one without it."""

    signature: str
    body: str
    last: str
    first_free: str | None = None
    constants: str = ""
    opset: int = 17
    inputs: dict = field(default_factory=dict)

    @property
    def model(self):
        return parse(
            f"g {self.signature} {self.constants and f'<{self.constants}>'} {{ {self.body} }}", self.opset
        )


MATRIX = "(float[n,4] x) => (float[a,b] y)"
IMAGE = "(float[n,2,7,8] x) => (float[n,2,a,b] y)"
SAMPLED = "(float[1,2,4,4] x, float[1,3,3,2] grid) => (float[1,2,3,3] y)"
VOLUME = "(float[n,2,3,4,5] x, float[n,2,2,3,3] grid) => (float[n,2,2,2,3] y)"
VECTOR = "(float[4] x) => (float[4] y)"
BODY = "body = step(int64 i, bool going, float[4] s) => (bool on, float[4] next)"
INFINITE = {"x": np.full((5, 4), -np.inf, np.float32)}
CELL = "({0}[2,3,4] x, {0}[1,{1},4] w, {0}[1,{1},5] r{2}) => ({0}[1,3,5] y)"
SPREAD = "(float[1,2,3,3] x, float[2,2,2,2] w, float[2] c) => (float[1,2,a,b] y)"
ROUNDED_UP = "kernel_shape=[2,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1"
LARGE = {"x": np.array([[2**30, 2**30 + 1, 2**30 + 1, -7], [-(2**30), -(2**30) - 1, 5, 5]], np.int32)}

# fmt: off
FORMS = {
    "shape": Form("(float[n,4,3] x) => (int64[2] y)", "y = Shape<start=-2>(x)", "9.3", "10.0"),
    "value_ints": Form(MATRIX, "s = Constant<value_ints=[2,-1]>()  y = Reshape(x, s)", "9.1", "9.2"),
    "split": Form("(float[n,4] x) => (float[a,4] y, float[b,4] z)", "y, z = Split<num_outputs=2>(x)",
                  "9.3", "10.0", opset=18),
    "crop": Form(MATRIX, "y = Pad(x, p)", "10.3", "10.4", "int64[4] p={-1,2,1,-2}"),
    "crop and reflect": Form(MATRIX, 'y = Pad<mode="reflect">(x, p)', "10.3", "10.4",
                             "int64[4] p={-1,2,1,0}"),
    "wrap": Form(MATRIX, 'y = Pad<mode="wrap">(x, p, "", a)', "9.3", "10.0",
                 "int64[2] p={2,1}, int64[1] a={0}", 19),
    "computed pads": Form(MATRIX, 's = Shape(x)  y = Pad(x, s, "", a)', "9.3", "10.0", "int64[1] a={-1}", 18),
    "slice": Form(MATRIX, "y = Slice(x, s, e)", "rtx", constants="int64[1] s={1}, int64[1] e={3}"),
    "flip": Form(MATRIX, "r = Slice(x, s, e, a)  f = Slice(r, m, l, a, m)  y = Add(r, f)", "rtx",
                 constants="int64[1] s={2}, int64[1] e={99}, int64[1] a={0}, int64[1] m={-1}, "
                 "int64[1] l={-9223372036854775807}"),
    "elu": Form("(float[3,1,4] x, float[1,4,4] w) => (float[3,1,1,4] y)",
                "a = RNN<hidden_size=4>(x, w, w)  b = Squeeze(a, s)  c = Elu<alpha=0.7>(b)  "
                "y = RNN<hidden_size=4>(c, w, w)", "rtx", constants="int64[1] s={1}"),
    "two elus": Form("(float[3,1,4] x, float[1,4,4] w) => (float[3,1,1,4] y)",
                     "a = RNN<hidden_size=4>(x, w, w)  b = Elu(a)  c = Sin(b)  y = Elu(c)", "rtx"),
    "computed axes": Form(MATRIX, "b = Neg(a)  y = ReduceSum(x, b)", "rtx", constants="int64[1] a={1}"),
    "copied axis": Form(MATRIX, "b = Identity(a)  y = CumSum(x, b)", "10.7", "10.8", "int64 a={1}"),
    "upper": Form(MATRIX, "y = Trilu(x)", "rtx"),
    "causal mask": Form(MATRIX, "y = Trilu<upper=1>(x, k)", "10.1", "10.2", "int64 k={1}", inputs=INFINITE),
    "eye": Form(MATRIX, "y = EyeLike<k=-1>(x)", "rtx"),
    "one hot": Form("(int64[n] x) => (float[n,n] y)", "d = Size(x)  y = OneHot<axis=0>(x, d, v)", "11.4",
                    "rtx", "float[2] v={3,7}", inputs={"x": np.array([0, -1, 4, 2, 9])}),
    "mean": Form(MATRIX, "y = ReduceMean(x, a)", "9.3", "10.0", "int64[1] a={1}", 20),
    "half infinity": Form("(float16[n,4] x) => (bool[n,1] y)", "m = ReduceMax(x, a)  y = IsInf(m)",
                          "8.6", "10.0", "int64[1] a={1}", 20, {"x": np.diag(np.float16([np.inf, 1, 1, 1]))}),
    "noop": Form(MATRIX, "y = ReduceSum<noop_with_empty_axes=1>(x)", "9.3", "10.0"),
    "log sum exp": Form(MATRIX, "y = ReduceLogSumExp(x, a)", "11.4", "rtx", "int64[1] a={1}", 18,
                        {"x": np.arange(20, dtype=np.float32).reshape(5, 4) * 40 - 400}),
    "any": Form("(bool[n,4] x) => (bool[n,1] y)", "y = ReduceMax(x, a)", "rtx", None, "int64[1] a={1}", 20),
    "argmax": Form("(int32[2,4] x) => (int64[2] y)", "y = ArgMax<axis=1,keepdims=0,select_last_index=1>(x)",
                   "9.2", "9.3", inputs=LARGE),
    "argmin": Form("(int32[2,4] x) => (int64[2,1] y)", "y = ArgMin<axis=-1>(x)", "8.5", "9.3", inputs=LARGE),
    "vector argmax": Form("(float[n] x) => (int64 y)", "y = ArgMax<keepdims=0>(x)", "rtx"),
    "early argmax": Form("(float[3,2,1,2,2] x) => (int64[1,2,1,2,2] y)", "y = ArgMax(x)", "11.4", "rtx"),
    "hardmax": Form(MATRIX, "y = Hardmax<axis=0>(x)", "11.4", "rtx"),
    "softmax of a vector": Form("(float[n] x) => (float[n] y)",
                                "p = Softmax<axis=0>(x)  y = LogSoftmax(p)", "rtx"),
    "uint8 image": Form("(uint8[n,4] x) => (float[4,n] y)", "t = Transpose(x)  y = Cast<to=1>(t)", "rtx"),
    "uint8 overflow": Form("(int32[n,4] x) => (float[n,4] y)",
                           "u = Cast<to=2>(x)  p = Mul(u, u)  y = Cast<to=1>(p)", "rtx"),
    "int16": Form("(int32[n,4] x) => (float[n,4] y)", "u = Cast<to=5>(x)  p = Add(u, c)  y = Cast<to=1>(p)",
                  "rtx", constants="int16 c={32700}"),
    "int8 factor": Form("(int8[n,4] x) => (int8[n,4] y)", "y = Mul(x, c)", "rtx", constants="int8 c={3}"),
    "int8 table": Form("(int64[3] i) => (float[3] y)", "g = Gather(c, i)  y = Cast<to=1>(g)", "rtx",
                       constants="int8[2] c={-128,7}", inputs={"i": np.array([1, 0, 1])}),
    "int8 fill": Form("(int8[4] x) => (int8[4] y)", "c = ConstantOfShape<value=int8[1]{3}>(s)  y = Add(x, c)",
                      "rtx", constants="int64[1] s={4}"),
    "read back": Form("(int64[120] x, int64[n] i) => (int64[k] y)", """w = CumSum(x, z)  s = Slice(w, a, b)
        g = Gather(s, i)  t = ReduceSum<keepdims=0>(g)  y = Range(z, t, one)""", "rtx",
        constants="int64[1] a={60}, int64[1] b={120}, int64 z={0}, int64 one={1}",
        inputs={"x": np.arange(120) % 2, "i": np.array([0, 7, 59, 3, 3])}),
    "relu": Form("(int32[n,4] x) => (int32[n,4] y)", "y = Relu(x)", "rtx"),
    "sign": Form("(int64[n,4] x) => (int64[n,4] y)", "y = Sign(x)", "8.6", "9.0"),
    "integer product": Form("(int32[n,2,4] x, int32[4,3] w) => (int32[n,2,3] y)", "y = MatMul(x, w)", "rtx"),
    "vector product": Form("(float[4] x, float[2,4,3] w) => (float[2,3] y)", "y = MatMul(x, w)", "rtx"),
    "integer exponent": Form(MATRIX, "y = Pow(x, e)", "10.7", "10.8", "int64 e={3}"),
    "integer base": Form("(int64[n] x) => (int64[n] y)", "y = Pow(x, e)", "10.11", "10.12", "int64 e={3}"),
    "half gemm": Form("(float16[4,4] x) => (float16[4,4] y)", "y = Gemm<alpha=0.5>(x, x)", "11.4", "rtx"),
    "ellipsis": Form("(float[n,1,4,3] x, float[1,2,3,4] w, float[4] v) => (float[n,2,4] y)",
                     'y = Einsum<equation="...ij,...jk,k->...i">(x, w, v)', "8.6", "10.12"),
    "diagonal": Form("(float[n,3,n] x) => (float[3,n] y)", 'y = Einsum<equation="IjI->jI">(x)', "rtx"),
    "uniform bias": Form("(float[1,2,n] x, float[3,2,3] w) => (float[1,3,m] y)",
                         "c = Conv<kernel_shape=[3], pads=[2,0], strides=[2]>(x, w)  y = Add(c, k)", "rtx",
                         constants="float k={2}"),
    "kernel shape": Form("(float[1,2,5,5] x, float[3,2,2,3] w) => (float[1,3,4,3] y)", "y = Conv(x, w)",
                         "10.3", "10.4"),
    "dilated max": Form(IMAGE, "y = MaxPool<kernel_shape=[2,3],dilations=[2,2],pads=[1,1,0,1],"
                               "strides=[2,1]>(x)", "rtx"),
    "dilated mean": Form(IMAGE, "y = AveragePool<kernel_shape=[2,2],dilations=[2,3],pads=[1,0,1,1]>(x)",
                         "rtx", opset=19),
    "rounded up": Form(IMAGE, "y = MaxPool<kernel_shape=[2,2],dilations=[2,2],strides=[3,2],ceil_mode=1>(x)",
                       "rtx"),
    "antialias": Form(IMAGE, 'y = Resize<mode="cubic",antialias=1,exclude_outside=1,axes=[2,3]>(x,"","",s)',
                      "rtx", None, "int64[2] s={3,5}", 18),
    "resize axes": Form(IMAGE, 'y = Resize<axes=[3,2]>(x, "", "", s)', "rtx", None,
                        "int64[2] s={16,7}", 18),
    "linear": Form(SAMPLED, 'y = GridSample<mode="linear">(x, grid)', "11.4", "rtx", opset=20),
    "cubic": Form(SAMPLED, 'y = GridSample<mode="cubic">(x, grid)', "11.4", "rtx", opset=20),
    "trilinear": Form(VOLUME, "y = GridSample(x, grid)", "11.4", "rtx", opset=20),
    "reflected": Form(VOLUME, 'y = GridSample<padding_mode="reflection">(x, grid)', "11.4", "rtx", opset=20),
    "affine grid": Form("(float[2,2,3] x) => (float[2,3,4,2] y)", "y = AffineGrid(x, s)", "rtx", None,
                        "int64[4] s={2,1,3,4}", 20),
    "roi samples": Form("(float[1,1,8,8] x) => (float[1,1,1,1] y)", "y = RoiAlign(x, r, b)", "11.4",
                        constants="float[1,4] r={0,0,7,6}, int64[1] b={0}"),
    "gelu": Form(MATRIX, 'y = Gelu<approximate="tanh">(x)', "9.3", "10.0", opset=20),
    "layer norm": Form("(float[n,4] x, float[4] s) => (float[n,4] y)", "y = LayerNormalization(x, s, s)",
                       "8.5", "8.6"),
    "group norm": Form("(float[n,4,3] x, float[4] s) => (float[n,4,3] y)",
                       "y = GroupNormalization<num_groups=2>(x, s, s)", "10.8", "10.9", opset=21),
    "instance norm": Form("(float[n,4,3] x, float[4] s) => (float[n,4,3] y)",
                          "y = InstanceNormalization(x, s, s)", "9.3", "10.0"),
    "counter": Form(VECTOR, f"""y = Loop("", go, x)<{BODY} {{
                        on = Less(i, last)  f = Cast<to=1>(i)  next = Add(s, f) }}>""",
                    "rtx", constants="bool go={1}, int64 last={3}"),
    "condition": Form(VECTOR, f'y = Loop(n, "", x)<{BODY} {{ on = Identity(going)  next = Add(s, s) }}>',
                      "rtx", constants="int64 n={3}"),
    "scan": Form("(float[4] z, float[4,3] x) => (float[4] t, float[4,3] y)",
                 """t, y = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[-1], body = step(
                    float[4] s, float[4] v) => (float[4] q, float[4] r) { q = Add(s, v)  r = Neg(q) }>(z, x)
                 """, "rtx"),
    "batch first": Form("(float[2,3,4] x, float[1,5,4] w, float[1,5,5] r) "
                        "=> (float[2,3,1,5] y, float[2,1,5] h)",
                        "y, h = RNN<hidden_size=5,layout=1>(x, w, r)", "rtx"),
    "hidden size": Form("(float[2,3,4] x, float[1,5,4] w, float[1,5,5] r) => (float[2,1,3,5] y)",
                        "y = RNN(x, w, r)", "rtx"),
    "half instance norm": Form("(float16[n,2,3] x) => (float16[n,2,3] y)",
                               "y = InstanceNormalization(x, s, s)", "8.6", "9.0",
                               "float16[2] s={15360,16384}"),
    "spectrum": Form("(float[n,32,1] x, float[8] w) => (float[n,7,5,2] y)", "y = STFT(x, step, w)", "rtx",
                     constants="int64 step={4}"),
    "empty operand": Form(MATRIX, 'y = Gemm<transB=1>(x, x, "")', "rtx"),
    "empty bias": Form(SPREAD, 'y = ConvTranspose(x, w, "")', "10.9", "10.10"),
    "empty result": Form(IMAGE, 'y, "" = MaxPool<kernel_shape=[2,2]>(x)', "10.5", "10.6"),
    "unnamed results": Form(CELL.format("float", 20, ""), '"", "", y = LSTM<hidden_size=5>(x, w, r)', "10.5",
                            "10.6"),
    "half gates": Form(CELL.format("float16", 15, ", float16[1,3,5] h"),
                       'all, y = GRU<hidden_size=5>(x, w, r, "", "", h)', "10.3", "10.4"),
    "half cell": Form(CELL.format("float16", 20, ""), "all, y = LSTM<hidden_size=5>(x, w, r)", "10.14",
                      "10.15"),
    "mixed batch norm": Form("(float16[n,2] x) => (float16[n,2] y)", "y = BatchNormalization(x, s, s, s, s)",
                             "10.6", "10.7", "float[2] s={1,2}"),
    "scalar sum": Form("(float x) => (float y)", "y = ReduceL1<keepdims=0>(x)", "rtx"),
    "infinite bound": Form(MATRIX, "y = Clip(x, a, b)", "11.4", "rtx", "float a={-inf}, float b={1}"),
    "single batch": Form("(float[4] x, float[1,2,4,3] w) => (float[1,2,3] y)", "y = MatMul(x, w)", "rtx"),
    "short integer product": Form("(int32[n,3] x, int32[3,2] w) => (int32[n,2] y)", "y = MatMul(x, w)",
                                  "8.6"),
    "integer powers": Form("(int64[8] x, int64[8] e) => (int64[8] y)", "y = Pow(x, e)", "10.11", "10.12",
                           inputs={"x": np.array([2, -3, 0, 0, -1, -1, 2, 1]),
                                   "e": np.array([40, 5, 0, 64, 101, -3, -1, -8])}),
    "integer slope": Form("(int32[n,4] x, int32[4] s) => (int32[n,4] y)", "y = PRelu(x, s)", "rtx"),
    "valid": Form(SPREAD, 'y = ConvTranspose<auto_pad="VALID", strides=[2,2], output_padding=[1,1]>(x, w)',
                  "rtx"),
    "rim": Form(SPREAD, "y = ConvTranspose<strides=[2,2], output_padding=[1,0]>(x, w, c)", "11.4", "rtx"),
    "last window": Form(IMAGE, f"y = MaxPool<{ROUNDED_UP}>(x)", "rtx"),
    "last counted window": Form("(float[1,2,n,m] x) => (float[1,2,a,b] y)",
                                f"y = AveragePool<{ROUNDED_UP}, count_include_pad=1>(x)", "rtx", opset=19),
    "norm of one axis": Form("(float[1,2,n] x) => (float[1,2,m] y)", "y = LpPool<kernel_shape=[2]>(x)",
                             "rtx"),
    "wide response": Form("(float[1,20,2,2] x) => (float[1,20,2,2] y)", "y = LRN<size=17,alpha=2.0>(x)",
                          "rtx"),
    "outer sizes": Form("(float[2,1,3,3] x) => (float[4,1,3,3] y)", 'y = Resize<mode="linear">(x, "", "", s)',
                        "rtx", constants="int64[4] s={4,1,3,3}"),
    "inexact scale": Form(IMAGE, 'y = Resize<mode="linear">(x, "", s)', "11.4", "rtx",
                          "float[4] s={1,1,0.5,0.6}"),
    "inexact nearest": Form(IMAGE, """y = Resize<coordinate_transformation_mode="asymmetric",
                            nearest_mode="floor">(x, "", s)""", "11.4", "rtx", "float[4] s={1,1,1.5,0.6}"),
    "labels": Form("(int32[2,4] x) => (int32[4,6] y)", 'y = Resize(x, "", "", s)', "rtx",
                   constants="int64[2] s={4,6}", inputs=LARGE),
    "dynamic picture": Form("(uint8[n,m] x) => (float[a,b] y)", 'r = Resize(x, "", s)  y = Cast<to=1>(r)',
                            "8.6", constants="float[2] s={2,2}"),
    "quantised bias": Form(MATRIX, "c = DequantizeLinear<axis=0>(q, s)  y = Add(x, c)", "rtx",
                           constants="int32[4] q={1,-70000,3,4}, float[4] s={1,0.5,2,3}"),
    "no zero point": Form(MATRIX, "c = DequantizeLinear(q, s)  y = Add(x, c)", "8.6", "9.0",
                          "int8[4] q={1,-7,3,4}, float s={0.5}"),
    "two results": Form("(float[4] x, bool c) => (float[4] y, float[4] z)", """y, z = If(c)<
        then_branch=a() => (float[4] p, float[4] q) <float k={3}> { p = Mul(x, k)  q = Add(p, k) },
        else_branch=b() => (float[4] r, float[4] s) { r = Neg(x)  s = Abs(x) }>""", "8.6", "9.0",
                        inputs={"c": np.array(True)}),
    "endless loop": Form(VECTOR, f"""m = Identity(most)  y = Loop(m, go, x)<{BODY} {{
                             on = Less(i, last)  next = Add(s, s) }}>""", "11.4",
                         constants="bool go={1}, int64 last={3}, int64 most={9223372036854775807}"),
}

# No rewrite is known for these.
RECURRENT = "(float[2,3,4] x, float[{0},{1},4] w, float[{0},{1},5] r) => (float[2,{0},3,5] y)"
STUCK = {
    "training": Form(VECTOR, "y = Dropout(x, p, on)", "rtx", constants="float p={0.5}, bool on={1}"),
    "4-D convolution": Form("(float[1,1,2,2,2,2] x) => (float[1,1,1,1,1,1] y)",
                            "y = Conv<kernel_shape=[2,2,2,2]>(x, x)", "rtx"),
    "coupled gates": Form(RECURRENT.format(1, 20), "y = LSTM<hidden_size=5,input_forget=1>(x, w, r)", "rtx"),
    "directions": Form(RECURRENT.format(2, 5), """y = RNN<hidden_size=5, direction="bidirectional",
                       activations=["Tanh","Relu"]>(x, w, r)""", "rtx"),
    "complex signal": Form("(float[1,32,2] x) => (float[1,7,8,2] y)", 'y = STFT<onesided=0>(x, s, "", n)',
                           "rtx", constants="int64 s={4}, int64 n={8}"),
    "double noise": Form("(float[4] x) => (double[4] y)", "y = RandomUniformLike<dtype=11>(x)", "rtx"),
    "zero point": Form(VECTOR, "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", "rtx",
                       constants="float s={1}, int8 z={3}"),
    "integer einsum": Form("(int32[4,4] x) => (int32[4,4] y)", 'y = Einsum<equation="ij,jk->ik">(x, x)',
                           "rtx"),
    "negative scale": Form(VECTOR, "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", "rtx",
                           constants="float s={-1}, int8 z={0}"),
    "dynamic kernel": Form("(float[1,2,5,5] x, float[n,2,1,1] w) => (float[1,n,5,5] y)",
                           "y = Conv<kernel_shape=[1,1]>(x, w)", "rtx"),
    "integer norm": Form("(int32[4] x) => (int32[1] y)", "y = ReduceL2(x)", "rtx"),
    "stateless scan": Form("(float[3,4] x) => (float[3,4] y)", """y = Scan<num_scan_inputs=1,
                           body = step(float[4] v) => (float[4] r) { r = Neg(v) }>(x)""", "rtx"),
}
# fmt: on
