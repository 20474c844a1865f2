// Vectors of the widest size that the compiler's flags allow, in the notation that GCC and Clang share.
//
// All of it has internal linkage, and uses no C++ library: the linker would otherwise be free to give every instruction
// set the copy of a function that was compiled for the widest.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace {

#if defined(LANES)  // Tests set it, to try a width on a processor that lacks it.
constexpr int kLanes = LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float FourFloats __attribute__((vector_size(16)));

constexpr float kInfinity = __builtin_inff();

template <class Value = Floats>
inline Value load(const void* address) {
    Value value;
    memcpy(&value, address, sizeof value);
    return value;
}

inline void store(float* address, Floats values) { memcpy(address, &values, sizeof values); }

inline Floats broadcast(float value) { return value - Floats{}; }

// Loads up to `count` values, and fills the remaining lanes.
inline Floats load_some(const float* address, int count, float filler = 0) {
    if (count >= kLanes) return load(address);
    Floats values = broadcast(filler);
    for (int lane = 0; lane < count; ++lane) values[lane] = address[lane];
    return values;
}

inline void store_some(float* address, int count, Floats values) {
    if (count >= kLanes) return store(address, values);
    for (int lane = 0; lane < count; ++lane) address[lane] = values[lane];
}

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

inline Floats larger(Floats first, Floats second) { return first > second ? first : second; }

inline Floats absolute(Floats values) { return larger(values, -values); }

inline float sum_of_lanes(Floats values) {
    FourFloats parts[kLanes / 4];
    memcpy(parts, &values, sizeof values);
    for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

inline float largest_lane(Floats values) {
    float largest = values[0];
    for (int lane = 1; lane < kLanes; ++lane) largest = values[lane] > largest ? values[lane] : largest;
    return largest;
}

inline bool any_lane(Ints mask) {
    uint64_t words[kLanes / 2];
    memcpy(words, &mask, sizeof mask);
    uint64_t any = 0;
    for (uint64_t word : words) any |= word;
    return any != 0;
}

// Adding this to a small float rounds it, and leaves the integer in the lowest bits.
constexpr float kRounder = 0x1.8p23f;

// exp(x) for x <= 0, to float precision. Tiny results are zero, since denormal numbers are slow.
inline Floats exponential(Floats x) {
    constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f, kLowest = -60;
    Floats rounded = x * kLog2E + kRounder;
    Floats exponent = rounded - kRounder;
    Floats remainder = x - exponent * kLn2High - exponent * kLn2Low;
    Floats series = remainder * (1.f / 720) + 1.f / 120;
    series = series * remainder + 1.f / 24;
    series = series * remainder + 1.f / 6;
    series = series * remainder + 1.f / 2;
    series = series * remainder + 1;
    series = series * remainder + 1;
    Floats power_of_two = (Floats)(((Bits)rounded + 127) << 23);
    return x < kLowest ? Floats{} : series * power_of_two;
}

// Adds to each lane of `sums` the four products of its unsigned input bytes and its signed weight bytes.
// Weights are within +-kMaxInt8, and so are inputs before kMaxInt8 is added to them. Without VNNI, x86 first adds pairs
// of products in 16 bits, so 4 * kMaxInt8 * kMaxInt8 must fit there.
#if defined(__AVX512VNNI__)
constexpr int kMaxInt8 = 127;
inline Ints add_byte_products(Ints sums, Bits inputs, Bits weights) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}
#elif defined(__AVX512BW__)
constexpr int kMaxInt8 = 90;
inline Ints add_byte_products(Ints sums, Bits inputs, Bits weights) {
    return sums +
           (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights), _mm512_set1_epi16(1));
}
#elif defined(__AVX2__)
constexpr int kMaxInt8 = 90;
inline Ints add_byte_products(Ints sums, Bits inputs, Bits weights) {
    return sums +
           (Ints)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights), _mm256_set1_epi16(1));
}
#else
constexpr int kMaxInt8 = 127;
inline Ints add_byte_products(Ints sums, Bits inputs, Bits weights) {
    for (int shift = 0; shift < 32; shift += 8)
        sums += (Ints)((inputs << shift) >> 24) * ((Ints)(weights << shift) >> 24);
    return sums;
}
#endif

// Adds to each lane of `sums` the two products of its signed 16-bit inputs and weights.
inline Ints add_short_products(Ints sums, Bits inputs, Bits weights) {
#if defined(__AVX512BW__)
    return sums + (Ints)_mm512_madd_epi16((__m512i)inputs, (__m512i)weights);
#elif defined(__AVX2__)
    return sums + (Ints)_mm256_madd_epi16((__m256i)inputs, (__m256i)weights);
#else
    sums += ((Ints)inputs >> 16) * ((Ints)weights >> 16);
    return sums + ((Ints)(inputs << 16) >> 16) * ((Ints)(weights << 16) >> 16);
#endif
}

}  // namespace
