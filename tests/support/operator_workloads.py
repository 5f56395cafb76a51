"""Operators that TensorRT lacks, at the sizes of real models."""

from tests.support.graphs import parse
from tests.support.workloads import Workload


def _sort(dtype, rows, length):
    model = parse(f"""g ({dtype}[b,n] x) => ({dtype}[b,n] values, int64[b,n] order) {{
        k = Shape<start=1>(x)  values, order = TopK(x, k) }}""")
    return Workload(model, {"x": (rows, length)})


def _unique(dtype, shape, attributes=""):
    rest = "".join(f",{size}" for size in shape[1:])
    model = parse(f"""g ({dtype}[n{rest}] x)
        => ({dtype}[u{rest}] values, int64[u] firsts, int64[n] inverse, int64[u] counts) {{
        values, firsts, inverse, counts = Unique{attributes}(x) }}""")
    return Workload(model, {"x": shape})


def _top_p():
    model = parse("""g (float[b,n] x) => (float[b,n] out)
        <int64 last = {1}, float p = {0.9}, float never = {-1e30}> {
        k = Shape<start=1>(x)  values, order = TopK(x, k)  shares = Softmax(values)
        before = CumSum<exclusive=1>(shares, last)  is_late = Greater(before, p)
        kept = Where(is_late, never, values)  out = ScatterElements<axis=1>(x, order, kept) }""")
    return Workload(model, {"x": (8, 128_000)})


def _masked_sort():
    model = parse("""g (float[n] x, bool[n] mask) => (float[m] values, int64[m] order) {
        selected = Compress(x, mask)  k = Shape(selected)  values, order = TopK(selected, k) }""")
    return Workload(model, dict.fromkeys(("x", "mask"), (1_000_000,)))


def _pool(kernel, stride, pad):
    model = parse(f"""g (float[b,64,h,w] x) => (float[b,64,p,q] out, int64[b,64,p,q] at) {{
        out, at = MaxPool<kernel_shape=[{kernel},{kernel}], strides=[{stride},{stride}],
            pads=[{pad},{pad},{pad},{pad}]>(x) }}""")
    return Workload(model, {"x": (8, 64, 360, 480)})


def _unpool(kernel):
    model = parse(f"""g (float[b,64,p,q] x, int64[b,64,p,q] at) => (float[b,64,h,w] out) {{
        out = MaxUnpool<kernel_shape=[{kernel},{kernel}], strides=[2,2]>(x, at) }}""")
    return Workload(model, dict.fromkeys(("x", "at"), (8, 64, 180, 240)))


def _on_points(body):
    model = parse(f"g (int64[n] x, int64[n] y, int64[n] z) => (int64[n] out) {{ {body} }}")
    return Workload(model, dict.fromkeys("xyz", (1_000_000,)))


def _hash():
    return _on_points("""p = Constant<value_int=2654435761>()  q = Constant<value_int=805459861>()
        last = Constant<value_int=524287>()  py = Mul(y, p)  qz = Mul(z, q)
        xy = BitwiseXor(x, py)  xyz = BitwiseXor(xy, qz)  out = BitwiseAnd(xyz, last)""")


def _morton():
    """Each coordinate's 21 bits, spread to every third place."""

    def shifted(name, source, bits):
        return f"""{name}_n = Constant<value=uint64{{{bits}}}>()  {name}_u = Cast<to=13>({source})
            {name}_s = BitShift<direction="LEFT">({name}_u, {name}_n)  {name} = Cast<to=7>({name}_s)"""

    masks = [0x1F00000000FFFF, 0x1F0000FF0000FF, 0x100F00F00F00F00F, 0x10C30C30C30C30C3, 0x1249249249249249]
    steps = ["low = Constant<value_int=2097151>()"]
    for axis in "xyz":
        steps.append(f"{axis}0 = BitwiseAnd({axis}, low)")
        for at, mask in enumerate(masks):
            old, new = f"{axis}{at}", f"{axis}{at + 1}"
            steps.append(f"""{shifted(f"{new}_up", old, 32 >> at)}  {new}_m = Constant<value_int={mask}>()
                {new}_or = BitwiseOr({old}, {new}_up)  {new} = BitwiseAnd({new}_or, {new}_m)""")
    steps += [
        shifted("ys", "y5", 1),
        shifted("zs", "z5", 2),
        "xy = BitwiseOr(x5, ys)  out = BitwiseOr(xy, zs)",
    ]
    return _on_points("\n".join(steps))


def _bags():
    """As TorchScript's exporter writes them."""
    model = parse("""g (float[v,64] table, int64[n] words, int64[e] offsets, float[n] weights)
        => (float[b,64] out) {
        go = Constant<value=bool{1}>()  zero = Constant<value_ints=[0]>()  one = Constant<value_ints=[1]>()
        far = Constant<value_ints=[9223372036854775807]>()
        ends = Slice(offsets, one, far)  count = Size(ends)
        out = Loop(count, go)<body=step(int64 i, bool going) => (bool on, float[64] row) {
            on = Identity(going)  at = Unsqueeze(i, zero)  start = Gather(offsets, at)  end = Gather(ends, at)
            bag = Slice(words, start, end)  rows = Gather(table, bag)
            own = Slice(weights, start, end)  column = Unsqueeze(own, one)  scaled = Mul(rows, column)
            row = ReduceSum<keepdims=0>(scaled, zero) }> }""")
    words = (1_000_000,)
    return Workload(model, {"table": (100_000, 64), "words": words, "offsets": (16_385,), "weights": words})


def _suppression(classes, boxes, most):
    model = parse(f"""g (float[1,n,4] boxes, float[1,{classes},n] scores) => (int64[k,3] kept)
        <int64[1] most = {{{most}}}, float[1] half = {{0.5}}> {{
        kept = NonMaxSuppression(boxes, scores, most, half, half) }}""")
    return Workload(model, {"boxes": (1, boxes, 4), "scores": (1, classes, boxes)})


def _regions(attributes):
    model = parse(f"""g (float[2,256,50,50] x, float[r,4] boxes, int64[r] images) => (float[r,256,7,7] out) {{
        out = RoiAlign<output_height=7, output_width=7, {attributes}>(x, boxes, images) }}""")
    return Workload(model, {"boxes": (1000, 4), "images": (1000,)})


def _pyramid():
    """As torchvision's MultiScaleRoIAlign loops over the maps of an image of 800 x 1,088."""
    maps = ", ".join(f"float[1,256,{200 >> at},{272 >> at}] map{at}" for at in range(4))
    rounds = "\n".join(
        f"""n{at} = Constant<value_int={at}>()  mask{at} = Equal(levels, n{at})  found{at} = NonZero(mask{at})
        rows{at} = Transpose(found{at})  b{at} = GatherND(boxes, rows{at})  i{at} = GatherND(images, rows{at})
        pooled{at} = RoiAlign<output_height=7, output_width=7, sampling_ratio=2,
            spatial_scale={0.25 / 2**at}>(map{at}, b{at}, i{at})
        out{at + 1} = ScatterND(out{at}, rows{at}, pooled{at})"""
        for at in range(4)
    )
    model = parse(f"""g ({maps}, float[r,4] boxes, int64[r] images, int64[r] levels)
        => (float[r,256,7,7] out4) <int64[3] each = {{256, 7, 7}}> {{
        count = Shape(levels)  shape = Concat<axis=0>(count, each)  out0 = ConstantOfShape(shape)
        {rounds} }}""")
    return Workload(model, {"boxes": (1000, 4), "images": (1000,), "levels": (1000,)})


def _deformable():
    model = parse("""g (float[b,64,64,64] x, float[64,64,3,3] w, float[b,18,64,64] offsets, float[64] bias,
        float[b,9,64,64] mask) => (float[b,64,64,64] out) {
        out = DeformConv<pads=[1,1,1,1]>(x, w, offsets, bias, mask) }""")
    return Workload(model, {"x": (8, 64, 64, 64), "offsets": (8, 18, 64, 64), "mask": (8, 9, 64, 64)})


def _fold():
    model = parse("""g (float[b,1960,720] x) => (float[b,40,60,108] out)
        <int64[2] image = {60, 108}, int64[2] block = {7, 7}> {
        out = Col2Im<pads=[3,3,3,3], strides=[3,3]>(x, image, block) }""")
    return Workload(model, {"x": (16, 1960, 720)})


OPERATORS = {
    "Sort of 1M float32": _sort("float", 1, 1_000_000),
    "Sort of 1M int64": _sort("int64", 1, 1_000_000),
    "Sort of 8 rows of 128,000 float32": _sort("float", 8, 128_000),
    "Sort of 8 rows of 128,000 float16": _sort("float16", 8, 128_000),
    "Top-p filter of 8 rows of 128,000 float32": _top_p(),
    "Sort of what a mask selects from 1M float32": _masked_sort(),
    "Unique of 1M int64, all outputs": _unique("int64", (1_000_000,)),
    "The same, in order of appearance": _unique("int64", (1_000_000,), "<sorted=0>"),
    "Unique of 1M rows of 3 int32": _unique("int32", (1_000_000, 3), "<axis=0>"),
    "MaxPool 2x2 with indices, of 8x64x360x480": _pool(2, 2, 0),
    "MaxPool 3x3 with indices, stride 2, of the same": _pool(3, 2, 1),
    "MaxUnpool 2x2, to the same": _unpool(2),
    "MaxUnpool 3x3, stride 2": _unpool(3),
    "Spatial hash of 1M points: two xors and a mask": _hash(),
    "Morton code of 1M points: 52 bit operations": _morton(),
    "16,384 weighted bags of 1M words, table of 100,000x64": _bags(),
    **{f"NMS of {count:,} boxes": _suppression(1, count, count) for count in (2_000, 5_000, 20_000)},
    "NMS of 8,400 boxes in 80 classes, 100 of each": _suppression(80, 8_400, 100),
    "RoiAlign of 1,000 regions to 256x7x7, two samples a side": _regions("sampling_ratio=2"),
    "RoiAlign of the same, adaptive": _regions("sampling_ratio=0"),
    "RoiAlign of the same, adaptive maximum": _regions('sampling_ratio=0, mode="max"'),
    "RoiAlign from four levels of up to 200x272, two samples a side": _pyramid(),
    "DeformConv 3x3 with a mask, of 8x64x64x64": _deformable(),
    "Col2Im 7x7, stride 3, to 16x40x60x108": _fold(),
}
