"""Elementary functions from + - * / and bit casts, so that every back end gives the same bits.

The polynomials are Chebyshev fits over the ranges that their functions state. Results are within
a few units in the last place, and special values follow C's rules.
"""

import math

from gpuboost.portable import portable
from gpuboost.portable.intrinsics import bits_float, float_bits, floor

INFINITE = math.inf
NOT_A_NUMBER = math.nan
LN2 = 0.6931471805599453

_LN2_HIGH = 0.6931471803691238  # 32 bits, so its product with an exponent is exact.
_LN2_LOW = 1.9082149292705877e-10
_PI = math.pi
_LOG2_E = 1.4426950408889634
_HALF_LOG_TWO_PI = 0.9189385332046728
_ROUNDER = 1.5 * 2.0**52 + 2046  # Adding it leaves the nearest integer + 2046 in the low bits.
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022
_TWO_TO_54 = 2.0**54


@portable
def _expm1_near_zero(r: float) -> float:
    """For |r| <= ln(2) / 2. Two interleaved chains halve the latency."""
    square = r * r
    even = 2.0914686968086876e-09 * square + 2.75572736431103e-07
    even = (even * square + 2.4801587325547743e-05) * square + 0.0013888888888883748
    even = (even * square + 0.04166666666666667) * square + 0.5
    odd = 2.5105217004720745e-08 * square + 2.7557255400206422e-06
    odd = (odd * square + 0.00019841269874820627) * square + 0.008333333333326136
    odd = odd * square + 0.1666666666666667
    return r + square * (even + r * odd)


@portable
def _reduce(x: float) -> tuple[float, float, float]:
    """(r, a, b) with exp(x) = exp(r) * a * b, where a and b are normal powers of two."""
    x = 710.0 if x > 710.0 else x
    x = -746.0 if x < -746.0 else x
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    biased = float_bits(rounded) & 0xFFF
    first = bits_float((biased >> 1) << 52)
    second = bits_float((((biased + 1) >> 1) & 0x7FF) << 52)
    return (x - k * _LN2_HIGH) - k * _LN2_LOW, first, second


@portable
def exp(x: float) -> float:
    r, first, second = _reduce(x)
    return (1.0 + _expm1_near_zero(r)) * first * second


@portable
def expm1(x: float) -> float:
    """exp(x) - 1, accurate near 0."""
    r, first, second = _reduce(x)
    small = _expm1_near_zero(r)
    scale = first * second
    return (1.0 + small) * first * second if x > 40.0 else small * scale + (scale - 1.0)


@portable
def sigmoid(x: float) -> float:
    """1 / (1 + exp(-x))."""
    decay = exp(-abs(x))
    return (decay if x < 0.0 else 1.0) / (1.0 + decay)


@portable
def tanh(x: float) -> float:
    decay = expm1(-2.0 * abs(x))
    size = abs(decay) / (2.0 + decay)
    return -size if x < 0.0 else size


@portable
def _split_exponent(x: float) -> tuple[float, float]:
    """(k, f) with x = 2^k * (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), for finite x > 0."""
    subnormal = x < _SMALLEST_NORMAL
    bits = (float_bits(x * _TWO_TO_54 if subnormal else x) & 0x7FFFFFFFFFFFFFFF) - _SQRT_HALF_BITS
    fraction = bits_float((bits & 0xFFFFFFFFFFFFF) + _SQRT_HALF_BITS) - 1.0
    return float(bits >> 52) - (54.0 if subnormal else 0.0), fraction


@portable
def _atanh_tail(z: float) -> float:
    """2 atanh(s) / s - 2, for z = s * s <= 0.0295."""
    series = 0.1308675766695207 * z + 0.13268760562036724
    series = (series * z + 0.15386240172447838) * z + 0.18181795631498243
    series = (series * z + 0.22222222391794727) * z + 0.28571428570803253
    series = (series * z + 0.4000000000000088) * z + 0.6666666666666666
    return series * z


@portable
def _log_plus(x: float, correction: float) -> float:
    """log(x) + correction, rounded once."""
    k, f = _split_exponent(x)
    s = f / (2.0 + f)
    half_square = 0.5 * f * f
    low = s * (half_square + _atanh_tail(s * s)) + (k * _LN2_LOW + correction)
    result = k * _LN2_HIGH - ((half_square - low) - f)
    result = x if x == INFINITE else result
    return result if x > 0.0 else (-INFINITE if x == 0.0 else NOT_A_NUMBER)


@portable
def log(x: float) -> float:
    return _log_plus(x, 0.0)


@portable
def log1p(x: float) -> float:
    """log(1 + x), accurate near 0."""
    rounded = 1.0 + x
    return _log_plus(rounded, (x - (rounded - 1.0)) / (rounded if rounded > 0.0 else 1.0))


@portable
def softplus(x: float) -> float:
    """log(1 + exp(x))."""
    return (x if x > 0.0 else 0.0) + log1p(exp(-abs(x)))


@portable
def _exact_product(a: float, b: float) -> tuple[float, float]:
    """a * b and its rounding error, by Dekker's splitting."""
    a_high = a * 134217729.0
    a_high = a_high - (a_high - a)
    b_high = b * 134217729.0
    b_high = b_high - (b_high - b)
    a_low = a - a_high
    b_low = b - b_high
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


@portable
def _positive_power(x: float, y: float) -> float:
    """exp(y log x) for finite x > 0, with the logarithm in twice the precision."""
    k, f = _split_exponent(x)
    divisor = 2.0 + f
    s = f / divisor
    product, error = _exact_product(s, divisor)
    s_low = (((f - product) - error) - s * (f - (divisor - 2.0))) / divisor
    high = k * _LN2_HIGH + 2.0 * s
    low = (k * _LN2_HIGH - high) + 2.0 * s
    low = low + (s * _atanh_tail(s * s) + (2.0 * s_low * (1.0 + s * s) + k * _LN2_LOW))
    logarithm = high + low
    low = (high - logarithm) + low
    exponent, error = _exact_product(y, logarithm)
    r, first, second = _reduce(exponent)
    if abs(exponent) < 746.0:
        r = r + (error + y * low)
    return (1.0 + _expm1_near_zero(r)) * first * second


@portable
def power(x: float, y: float) -> float:
    """x to the power y."""
    if y == 0.0 or x == 1.0:
        return 1.0
    if x != x or y != y:
        return NOT_A_NUMBER
    size = abs(x)
    whole = abs(y) == INFINITE or floor(y) == y
    result = 1.0
    if size == 0.0 or size == INFINITE:
        result = INFINITE if (size > 1.0) == (y > 0.0) else 0.0
    elif x < 0.0 and not whole:
        return NOT_A_NUMBER
    elif size != 1.0:
        result = _positive_power(size, y)
    odd = whole and abs(y) < _TWO_TO_54 and floor(0.5 * y) != 0.5 * y
    return -result if odd and float_bits(x) < 0 else result


@portable
def _erf_near_zero(x: float) -> float:
    """For |x| <= 1."""
    z = x * x
    series = -7.795898827002142e-10 * z + 1.3720064546777686e-08
    series = (series * z - 1.6208483801871705e-07) * z + 1.6447424703317362e-06
    series = (series * z - 1.492473690741966e-05) * z + 0.00012055294904839707
    series = (series * z - 0.0008548325975389692) * z + 0.0052239776071164225
    series = (series * z - 0.02686617064323777) * z + 0.11283791670945006
    series = (series * z - 0.37612638903183543) * z + 0.12837916709551256
    return x + x * series


@portable
def scaled_erfc(x: float) -> float:
    """exp(x * x) * erfc(x) for x >= 0, which does not underflow."""
    t = 1.0 - 8.0 / (x + 4.0)
    series = 9.655408225482863e-10 * t + 1.5712153638319064e-09
    series = (series * t - 1.2544825403855518e-08) * t - 1.6357383982124768e-08
    series = (series * t + 1.0683442926744586e-07) * t + 7.111912428010423e-08
    series = (series * t - 8.218020654813044e-07) * t + 2.980596055322769e-07
    series = (series * t + 5.707239573693257e-06) * t - 1.1225140354449658e-05
    series = (series * t - 2.439811794207995e-05) * t + 0.0001506231178516207
    series = (series * t - 0.00019925700412184815) * t - 0.0007577737141838885
    series = (series * t + 0.005031970032548695) * t - 0.01619773397992426
    series = (series * t + 0.0371675155318432) * t - 0.06633036582050367
    series = (series * t + 0.09373283499865172) * t - 0.10103906603585294
    series = (series * t + 0.0680970542546862) * t + 0.015379652102610162
    series = (series * t - 0.1396211168405625) * t + 1.2329951186255526
    return 0.5 * series / (0.5 + x)


@portable
def erfc(x: float) -> float:
    """1 - erf(x), accurate for large x."""
    if abs(x) < 0.5:
        return 1.0 - _erf_near_zero(x)
    size = 28.0 if abs(x) > 28.0 else abs(x)
    square, error = _exact_product(size, size)
    tail = scaled_erfc(size) * (1.0 - error) * exp(-square)
    return 2.0 - tail if x < 0.0 else tail


@portable
def erf(x: float) -> float:
    if abs(x) < 1.0:
        return _erf_near_zero(x)
    size = 1.0 - erfc(abs(x))
    return -size if x < 0.0 else size


@portable
def _lgamma_near_two(t: float) -> float:
    """lgamma(2 + t), for |t| <= 1/2."""
    series = -1.3219945666117874e-07 * t + 2.78740805211359e-07
    series = (series * t - 4.3252393445604814e-07) * t + 9.200527894968101e-07
    series = (series * t - 2.0439048107029907e-06) * t + 4.38470440459836e-06
    series = (series * t - 9.438715099211532e-06) * t + 2.0505590755833454e-05
    series = (series * t - 4.49263133791557e-05) * t + 9.945767355819498e-05
    series = (series * t - 0.00022315475400520507) * t + 0.0005096695154115458
    series = (series * t - 0.0011927539118428156) * t + 0.002890510331034267
    series = (series * t - 0.0073855510286719986) * t + 0.02058080842778038
    series = (series * t - 0.0673523010531981) * t + 0.32246703342411326
    series = series * t + 0.42278433509846713
    return series * t


@portable
def _positive_lgamma(x: float) -> float:
    if x < 0.5:
        return _lgamma_near_two(x) - log1p(x) - log(x)
    if x < 1.5:
        return _lgamma_near_two(x - 1.0) - log(x)
    if x < 16.0:
        product = 1.0
        while x > 2.5:
            x = x - 1.0
            product = product * x
        return _lgamma_near_two(x - 2.0) + log(product)
    z = 1.0 / (x * x)  # Stirling's series
    series = 1.0 / 12.0 - z * (1.0 / 360.0 - z * (1.0 / 1260.0 - z * (1.0 / 1680.0 - z / 1188.0)))
    return (x - 0.5) * (log(x) - 1.0) + ((_HALF_LOG_TWO_PI - 0.5) + series / x)


@portable
def lgamma(x: float) -> float:
    """log |gamma(x)|. For negative x the error is small absolutely, not near the zeros."""
    if x != x:
        return x
    if abs(x) == INFINITE:
        return INFINITE
    if x > 0.0:
        return _positive_lgamma(x)
    distance = -x - floor(-x)
    distance = min(distance, 1.0 - distance)
    if distance == 0.0:
        return INFINITE
    z = distance * distance  # The series is sin(pi * distance) / distance.
    series = 7.697826768224191e-07 * z - 2.1903497074626018e-05
    series = (series * z + 0.0004662998161898394) * z - 0.007370430505916944
    series = (series * z + 0.0821458865731029) * z - 0.5992645293189447
    series = (series * z + 2.5501640398773007) * z - 5.167712780049969
    series = series * z + 3.141592653589793
    return -log(series * distance / _PI) - _positive_lgamma(1.0 - x)
