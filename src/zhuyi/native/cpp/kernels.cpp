// The kernels for one instruction set. The macro KERNELS names their table.
//
// Every result is summed in one fixed order, so it depends neither on the batch nor on the number of threads.

#include "kernels.h"

#include <math.h>

#include "simd.h"

namespace {

// A product works on a tile of two vectors' width, with as many rows as leave its sums in registers.
constexpr int kPanelWidth = 2 * kLanes;
#if defined(__aarch64__)
constexpr int kTileRows = 12;
#else
constexpr int kTileRows = kLanes == 16 ? 12 : 6;
#endif
constexpr int kIntegerTileRows = kLanes == 16 ? 12 : 5;
constexpr int kPrefetchBytes = 2048;

inline void prefetch_ahead(const char* weights) {
    __builtin_prefetch((const void*)((uintptr_t)weights + kPrefetchBytes));
}

inline void write_output(const Product& product, int row, int column, Floats values) {
    int count = product.outputs - column;
    if (count <= 0) return;
    float* output = product.output + size_t(row) * product.outputs + column;
    values += load(product.bias + column);
    if (product.adds_to_output) values += load_some(output, count);
    store_some(output, count, values);
}

template <Storage storage, int rows>
void multiply_float_tile(const Product& product, int first_row, int panel) {
    const char* weights = product.weights + panel * product.panel_bytes;
    const float* input = (const float*)(product.input + first_row * product.input_bytes);
    const size_t stride = product.input_bytes / sizeof(float);
    Floats left_sums[rows] = {}, right_sums[rows] = {};
    for (size_t step = 0, depth = product.depth; step < depth; ++step) {
        Floats left, right;
        prefetch_ahead(weights);
        if constexpr (storage == Storage::bfloat16) {
            Bits pairs = load<Bits>(weights);
            left = (Floats)(pairs << 16);
            right = (Floats)(pairs & 0xffff0000u);
            weights += sizeof pairs;
        } else {
            left = load(weights);
            right = load(weights + sizeof left);
            weights += 2 * sizeof left;
        }
#pragma GCC unroll 12
        for (int row = 0; row < rows; ++row) {
            float value = input[row * stride + step];
            left_sums[row] += value * left;
            right_sums[row] += value * right;
        }
    }
#pragma GCC unroll 12
    for (int row = 0; row < rows; ++row) {
        write_output(product, first_row + row, panel * kPanelWidth, left_sums[row]);
        write_output(product, first_row + row, panel * kPanelWidth + kLanes, right_sums[row]);
    }
}

inline void write_integer_output(const Product& product, int row, int column, Ints sums) {
    Ints centred = sums - kMaxInt8 * load<Ints>(product.weight_sums + column);
    Floats scales = load(product.weight_scales + column) * product.input_scales[row];
    write_output(product, row, column, to_floats(centred) * scales);
}

template <Storage storage, int rows>
void multiply_integer_tile(const Product& product, int first_row, int panel) {
    constexpr auto add_products = storage == Storage::int8 ? add_byte_products : add_short_products;
    const char* weights = product.weights + panel * product.panel_bytes;
    const char* input = product.input + first_row * product.input_bytes;
    const size_t stride = product.input_bytes;
    Ints left_sums[rows] = {}, right_sums[rows] = {};
    for (size_t step = 0, depth = product.depth; step < depth; ++step) {
        prefetch_ahead(weights);
        Bits left = load<Bits>(weights);
        Bits right = load<Bits>(weights + sizeof left);
        weights += 2 * sizeof left;
#pragma GCC unroll 12
        for (int row = 0; row < rows; ++row) {
            Bits values = Bits{} + load<uint32_t>(input + row * stride + step * kGroupBytes);
            left_sums[row] = add_products(left_sums[row], values, left);
            right_sums[row] = add_products(right_sums[row], values, right);
        }
    }
#pragma GCC unroll 12
    for (int row = 0; row < rows; ++row) {
        write_integer_output(product, first_row + row, panel * kPanelWidth, left_sums[row]);
        write_integer_output(product, first_row + row, panel * kPanelWidth + kLanes, right_sums[row]);
    }
}

// Covers the rows with tiles of this height, and what is left with a lower one.
template <Storage storage, int rows>
void multiply_panel(const Product& product, int row, int end_row, int panel) {
    for (; row + rows <= end_row; row += rows) {
        if constexpr (storage == Storage::int8 || storage == Storage::int16) {
            multiply_integer_tile<storage, rows>(product, row, panel);
        } else {
            multiply_float_tile<storage, rows>(product, row, panel);
        }
    }
    if constexpr (rows > 1) {
        if (row < end_row) multiply_panel<storage, rows - 1>(product, row, end_row, panel);
    }
}

void multiply(const Product& product, int first_row, int end_row, int first_panel, int end_panel) {
    auto kernel = multiply_panel<Storage::float32, kTileRows>;
    if (product.storage == Storage::bfloat16) kernel = multiply_panel<Storage::bfloat16, kTileRows>;
    if (product.storage == Storage::int8) kernel = multiply_panel<Storage::int8, kIntegerTileRows>;
    if (product.storage == Storage::int16) kernel = multiply_panel<Storage::int16, kIntegerTileRows>;
    for (int panel = first_panel; panel < end_panel; ++panel) kernel(product, first_row, end_row, panel);
}

constexpr int kMinHadamardSize = 16, kMaxHadamardSize = 256;

struct HadamardTables {
    float signs[kMaxHadamardSize] = {};  // As good as random.
    float matrix[kLanes][kLanes] = {};   // The transform within one vector.

    constexpr HadamardTables() {
        uint32_t state = 1;
        for (float& sign : signs) {
            state = state * 1664525 + 1013904223;
            sign = state >> 31 ? -1 : 1;
        }
        for (int row = 0; row < kLanes; ++row) {
            for (int lane = 0; lane < kLanes; ++lane) matrix[row][lane] = __builtin_parity(row & lane) ? -1 : 1;
        }
    }
};
constexpr HadamardTables kHadamard;

template <int size>
void hadamard_block(const float* values, float* output) {
    constexpr int kVectors = size / kLanes;
    float flipped[size];
    for (int i = 0; i < size; ++i) flipped[i] = values[i] * kHadamard.signs[i];
    Floats sums[kVectors] = {};
    for (int lane = 0; lane < kLanes; ++lane) {
        for (int i = 0; i < kVectors; ++i) sums[i] += flipped[i * kLanes + lane] * load(kHadamard.matrix[lane]);
    }
    for (int half = 1; half < kVectors; half *= 2) {
        for (int start = 0; start < kVectors; start += 2 * half) {
            for (int i = start; i < start + half; ++i) {
                Floats difference = sums[i] - sums[i + half];
                sums[i] += sums[i + half];
                sums[i + half] = difference;
            }
        }
    }
    float scale = 1 / sqrtf(size);
    for (int i = 0; i < kVectors; ++i) store(output + i * kLanes, sums[i] * scale * load(kHadamard.signs + i * kLanes));
}

// Transforms the values in blocks of this size, and what is left in smaller ones. The last few stay as they are.
template <int size = kMaxHadamardSize>
void hadamard(const float* values, int count, float* output) {
    int done = 0;
    for (; done + size <= count; done += size) hadamard_block<size>(values + done, output + done);
    if constexpr (size > kMinHadamardSize) {
        hadamard<size / 2>(values + done, count - done, output + done);
    } else {
        memmove(output + done, values + done, (count - done) * sizeof(float));
    }
}

float to_int8(const float* __restrict values, int count, uint8_t* __restrict output) {
    Floats bounds = broadcast(1e-20f);  // A row of zeros needs a scale too.
    for (int i = 0; i < count; i += kLanes) bounds = larger(absolute(load_some(values + i, count - i)), bounds);
    float scale = largest_lane(bounds) / kMaxInt8;
    float factor = 1 / scale;
    for (int i = 0; i < count; ++i) {
        float rounded = values[i] * factor + (kRounder + kMaxInt8);
        output[i] = uint8_t(load<uint32_t>(&rounded));
    }
    return scale;
}

inline float dot(const float* first, const float* second, int count) {
    Floats sums = {};
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) sums += load(first + i) * load(second + i);
    float sum = sum_of_lanes(sums);
    for (; i < count; ++i) sum += first[i] * second[i];
    return sum;
}

float to_int16(const float* __restrict values, int count, int16_t* __restrict output) {
    float scale = (sqrtf(dot(values, values, count)) + 1e-20f) / kInt16Length;
    float factor = 1 / scale;
    for (int i = 0; i < count; ++i) {
        float rounded = values[i] * factor + kRounder;
        output[i] = int16_t(load<uint32_t>(&rounded));
    }
    return scale;
}

void normalize(const float* values, int count, const float* gain, const float* bias, float epsilon, float* output) {
    float mean = 0;
    if (bias) {
        Floats sums = {};
        for (int i = 0; i < count; i += kLanes) sums += load_some(values + i, count - i);
        mean = sum_of_lanes(sums) / count;
    }
    Floats squares = {};
    for (int i = 0; i < count; i += kLanes) {
        Floats centred = load_some(values + i, count - i, mean) - mean;
        squares += centred * centred;
    }
    float factor = 1 / sqrtf(sum_of_lanes(squares) / count + epsilon);
    for (int i = 0; i < count; i += kLanes) {
        Floats result = (load_some(values + i, count - i) - mean) * factor * load_some(gain + i, count - i);
        if (bias) result += load_some(bias + i, count - i);
        store_some(output + i, count - i, result);
    }
}

inline Floats sigmoid(Floats x) {
    Floats small = exponential(-absolute(x));
    return (x < 0 ? small : broadcast(1)) / (1 + small);
}

// By formula 7.1.26 of Abramowitz and Stegun, to 1e-7.
inline Floats normal_cdf(Floats x) {
    Floats z = absolute(x) * 0.707106781f;
    Floats t = 1 / (1 + 0.3275911f * z);
    Floats series =
        t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    Floats tail = 0.5f * series * exponential(-z * z);
    return x < 0 ? tail : 1 - tail;
}

inline Floats activated(Activation activation, Floats x) {
    constexpr float kSqrt2OverPi = 0.797884561f;
    switch (activation) {
        case Activation::relu:
            return x < 0 ? Floats{} : x;
        case Activation::gelu:
            return x * normal_cdf(x);
        case Activation::gelu_tanh:  // (1 + tanh(u)) / 2 is sigmoid(2u).
            return x * sigmoid(2 * kSqrt2OverPi * (x + 0.044715f * x * x * x));
        default:
            return x * sigmoid(x);
    }
}

void activate(Activation activation, float* values, const float* factors, int count) {
    for (int i = 0; i < count; i += kLanes) {
        Floats result = activated(activation, load_some(values + i, count - i));
        if (factors) result *= load_some(factors + i, count - i);
        store_some(values + i, count - i, result);
    }
}

float maximum(const float* values, int count) {
    Floats even = broadcast(-kInfinity), odd = even;
    int i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
        even = larger(load(values + i), even);
        odd = larger(load(values + i + kLanes), odd);
    }
    for (; i < count; i += kLanes) even = larger(load_some(values + i, count - i, -kInfinity), even);
    return largest_lane(larger(even, odd));
}

float log_sum_exp(const float* values, int count) {
    float largest = maximum(values, count);
    Floats sums = {};
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) sums += exponential(load(values + i) - largest);
    sums += exponential(load_some(values + i, count - i, -kInfinity) - largest);
    return largest + logf(sum_of_lanes(sums));
}

void softmax(float* scores, int count) {
    float largest = maximum(scores, count);
    Floats sums = {};
    for (int i = 0; i < count; i += kLanes) {
        Floats values = exponential(load_some(scores + i, count - i, -kInfinity) - largest);
        sums += values;
        store_some(scores + i, count - i, values);
    }
    float factor = 1 / sum_of_lanes(sums);
    for (int i = 0; i < count; ++i) scores[i] *= factor;
}

int find_above(const float* values, int start, int count, float threshold) {
    int i = start;
    while (i + 2 * kLanes <= count && !any_lane(larger(load(values + i), load(values + i + kLanes)) > threshold)) {
        i += 2 * kLanes;
    }
    while (i < count && !(values[i] > threshold)) ++i;
    return i;
}

inline void add_scaled(float* sums, const float* values, float factor, int count) {
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) store(sums + i, load(sums + i) + factor * load(values + i));
    for (; i < count; ++i) sums[i] += factor * values[i];
}

void add_position_bias(const AttentionTask& task, const Query& query, int head, float* scores) {
    for (int key = query.first_key; task.bias && key < query.end_key; ++key) {
        int distance = query.position - key;
        if (distance > task.max_distance) distance = task.max_distance;
        if (distance < -task.max_distance) distance = -task.max_distance;
        scores[key] += task.bias[size_t(distance + task.max_distance) * task.heads + head];
    }
    for (int key = query.first_key; task.slopes && key < query.end_key; ++key) {
        scores[key] -= task.slopes[head] * fabsf(float(query.position - key));
    }
}

// With the head width as a constant, the compiler unrolls the short inner loops. Zero stands for any width.
template <int fixed_width>
void attend_with_width(const AttentionTask& shared_task) {
    const AttentionTask task = shared_task;  // A copy stays in registers while the outputs are written.
    const int width = fixed_width ? fixed_width : task.head_width;
    const int first_key = task.queries[0].first_key;
    const int end_key = task.queries[task.query_count - 1].end_key;
    auto scores_of = [&](int query, int head) { return task.scores + (size_t(query) * task.heads + head) * end_key; };

    // The keys are the outer loop, so that each is fetched from memory once, and in one piece.
    auto for_each_pair = [&](size_t offset, auto&& visit) {
        for (int key = first_key; key < end_key; ++key) {
            const float* first_features = task.tokens[key] + offset + task.first_head / task.heads_per_key * width;
            for (int index = 0; index < task.query_count; ++index) {
                const Query query = task.queries[index];
                if (key < query.first_key || key >= query.end_key) continue;
                const float* features = first_features;
                for (int head = task.first_head; head < task.end_head; features += width) {
                    for (int end = head + task.heads_per_key; head < end; ++head) {
                        visit(query, head * width, features, scores_of(index, head)[key]);
                    }
                }
            }
        }
    };

    for_each_pair(task.key_offset, [&](const Query& query, int start, const float* key, float& score) {
        score = dot(query.features + start, key, width) * task.scale;
    });
    for (int index = 0; index < task.query_count; ++index) {
        const Query& query = task.queries[index];
        for (int head = task.first_head; head < task.end_head; ++head) {
            add_position_bias(task, query, head, scores_of(index, head));
            softmax(scores_of(index, head) + query.first_key, query.end_key - query.first_key);
            memset(query.output + head * width, 0, width * sizeof(float));
        }
    }
    for_each_pair(task.value_offset, [&](const Query& query, int start, const float* value, float weight) {
        add_scaled(query.output + start, value, weight, width);
    });
}

void attend(const AttentionTask& task) {
    if (task.head_width == 64) return attend_with_width<64>(task);
    if (task.head_width == 128) return attend_with_width<128>(task);
    attend_with_width<0>(task);
}

}  // namespace

extern const Kernels KERNELS = {
    kPanelWidth, kMaxInt8, multiply, hadamard<>, to_int8,     to_int16,   dot,
    normalize,   activate, attend,   maximum,    log_sum_exp, find_above,
};
