"""Conversions of narrow floats, for the formats that a device cannot convert itself."""

import triton
import triton.language as tl


@triton.jit
def decode(codes, FORMAT: tl.constexpr):
    """uint8 codes to float16, exactly. A code's fields are moved to float16's, then rebiased."""
    bits = codes.to(tl.uint16)
    if FORMAT == "e5m2":
        values = (bits << 8).to(tl.float16, bitcast=True)
    elif FORMAT == "e2m1":
        moved = ((bits & 8) << 12) | ((bits & 7) << 9)
        values = moved.to(tl.float16, bitcast=True) * 16384.0
    else:
        moved = ((bits & 0x80) << 8) | ((bits & 0x7F) << 7)
        is_nan = (bits & 0x7F) == 0x7F if FORMAT == "e4m3" else bits == 0x80
        moved = tl.where(is_nan, 0x7E00, moved).to(tl.uint16)
        values = moved.to(tl.float16, bitcast=True) * (256.0 if FORMAT == "e4m3" else 128.0)
    return values


@triton.jit
def decode_e8m0(codes):
    """uint8 exponents to float32. 0 is 2^-127, a subnormal, and 255 is NaN."""
    bits = codes.to(tl.int32) << 23
    bits = tl.where((codes == 0) | (codes == 255), bits | 0x400000, bits)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def encode(values, FORMAT: tl.constexpr, NATIVE: tl.constexpr):
    """float32 to FP8 codes: to the nearest, ties to even, saturating, keeping NaN."""
    if NATIVE and FORMAT == "e4m3":
        codes = values.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    elif NATIVE and FORMAT == "e5m2":
        codes = values.to(tl.float8e5).to(tl.uint8, bitcast=True)
    elif NATIVE and FORMAT == "e4m3fnuz":
        codes = values.to(tl.float8e4b8).to(tl.uint8, bitcast=True)
    else:
        sign = values.to(tl.uint32, bitcast=True) >> 31
        if FORMAT == "e4m3fnuz":
            wide = _round_magnitude(values, 240.0, 3, -7)
            wide = tl.where(wide == 0, 0, wide | (sign << 7))  # the code of -0 is its NaN
            wide = tl.where(values != values, 0x80, wide)
        else:
            if FORMAT == "e4m3":
                wide = _round_magnitude(values, 448.0, 3, -6)
            else:
                wide = _round_magnitude(values, 57344.0, 2, -14)
            wide = tl.where(values != values, 0x7F, wide | (sign << 7))
        codes = wide.to(tl.uint8)
    return codes


@triton.jit
def _round_magnitude(
    values, LARGEST: tl.constexpr, MANTISSA: tl.constexpr, LEAST_EXPONENT: tl.constexpr
):
    # Adding a power of two whose last place is the narrow format's makes the adder do the
    # rounding, and leaves the count of those places in the sum's low bits.
    magnitude = tl.minimum(tl.abs(values), LARGEST)
    LEAST: tl.constexpr = (127 + LEAST_EXPONENT) << 23
    binade = tl.maximum(magnitude.to(tl.uint32, bitcast=True) & 0x7F800000, LEAST)
    big = binade + ((23 - MANTISSA) << 23)
    places = (magnitude + big.to(tl.float32, bitcast=True)).to(tl.uint32, bitcast=True) - big
    return places + ((binade - LEAST) >> (23 - MANTISSA))


@triton.jit
def encode_fp4(values, factors, PACKED: tl.constexpr):
    """``values * factors``, rows by blocks by width, as rows of e2m1 codes, two to a byte.

    The code of a magnitude x is the least of 2x, x + 2, x/2 + 4 and 7, rounded to a whole number.
    """
    if PACKED:
        low, high = _pairs(values * (factors * 0.5))
        codes = tl.inline_asm_elementwise(
            _PACKED_FP4, "=r,f,f,f,f,f,f,f,f", [low, high], tl.uint8, is_pure=True, pack=4
        )
    else:
        bits = values.to(tl.uint32, bitcast=True)
        magnitudes = tl.abs(values)
        WHOLE: tl.constexpr = 2.0**23  # adding it rounds, and leaves the number in the low bits
        up_to_2 = (magnitudes * (factors * 2.0) + WHOLE).to(tl.uint32, bitcast=True)
        up_to_4 = (magnitudes * factors + (WHOLE + 2.0)).to(tl.uint32, bitcast=True)
        up_to_6 = (magnitudes * (factors * 0.5) + (WHOLE + 4.0)).to(tl.uint32, bitcast=True)
        least = tl.minimum(tl.minimum(up_to_2, up_to_4), tl.minimum(up_to_6, 0x4B000007))
        low, high = _pairs(least | ((bits >> 28) & 8))
        codes = (low + high * 16).to(tl.uint8)
    return codes


@triton.jit
def _pairs(x):
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] * x.shape[2] // 2, 2)))


def _packed_fp4_code():
    """PTX for eight values, two at a time in float16, from half of each value.

    The lines' constants are subnormals, whose bits are whole numbers: that does the rounding.
    """
    lines = [
        ".reg .b32 x, size, code, line, c0, c1, c2, c4, c7;",
        *(f"mov.b32 c{n}, {n * 0x10001};" for n in (0, 1, 2, 4, 7)),
        ".reg .b32 word; mov.b32 word, 0;",
    ]
    # $1 to $4 go to the low halves of the four bytes, and $5 to $8 to the high halves.
    for shift, (first, second) in zip((0, 4, 8, 12), ((1, 3), (5, 7), (2, 4), (6, 8)), strict=True):
        lines += [
            f"cvt.rn.f16x2.f32 x, ${second}, ${first}; abs.f16x2 size, x;",
            "fma.rn.f16x2 code, size, c4, c0;",
            "fma.rn.f16x2 line, size, c2, c2; min.f16x2 code, code, line;",
            "fma.rn.f16x2 line, size, c1, c4; min.f16x2 code, code, line;",
            f"min.f16x2 code, code, c7; mad.lo.u32 word, code, {1 << shift}, word;",
            f"shr.b32 x, x, {12 - shift}; and.b32 x, x, {0x80008 << shift}; or.b32 word, word, x;",
        ]
    return "{\n" + "\n".join(lines) + "\nmov.b32 $0, word;\n}"


_PACKED_FP4 = tl.constexpr(_packed_fp4_code())


@triton.jit
def narrow(values, dtype: tl.constexpr, INTERPRETED: tl.constexpr):
    """float32 to an output type. The interpreter's own cast to bfloat16 truncates."""
    if INTERPRETED and dtype == tl.bfloat16:
        bits = values.to(tl.uint32, bitcast=True)
        rounded = tl.where(values != values, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
        result = rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        result = values.to(dtype)
    return result


@triton.jit
def swizzled_offset(row, block, padded_blocks):
    """Where the 32x4x4 swizzle puts the scale of a row and a block."""
    atom = (row >> 7).to(tl.int64) * (padded_blocks >> 2) + (block >> 2)
    return atom * 512 + ((row & 31) * 16 + (row >> 5 & 3) * 4 + (block & 3))
