// A weight matrix, packed for the kernels in floats or integers, and the linear layer that multiplies by it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "kernels.h"
#include "thread_pool.h"

inline void require(bool condition, const std::string& problem) {
    if (!condition) throw std::invalid_argument(problem);
}

inline int divide_up(int count, int divisor) { return (count + divisor - 1) / divisor; }

// Memory that starts at a cache line. It is not initialised, and growing it loses its content.
template <class Value>
class Buffer {
public:
    Value* reserve(size_t count) {
        size_t bytes = count * sizeof(Value);
        if (bytes <= capacity_) return data_;
        size_t alignment = bytes < kHugePage ? kCacheLine : kHugePage;
        size_t space = bytes + alignment;
        memory_.reset(new char[space]);
        void* start = memory_.get();
        data_ = static_cast<Value*>(std::align(alignment, bytes, start, space));
        capacity_ = bytes;
#ifdef MADV_HUGEPAGE
        if (bytes >= kHugePage) madvise(data_, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
        return data_;
    }

    Value* data() const { return data_; }

private:
    static constexpr size_t kCacheLine = 64, kHugePage = 1 << 21;
    std::unique_ptr<char[]> memory_;
    Value* data_ = nullptr;
    size_t capacity_ = 0;
};

// A matrix [outputs, inputs]. It is cut into panels of outputs, and each panel is stored input by input, which is the
// order in which a product reads it. In int8, its rows and its inputs go through a Hadamard transform first.
class Matrix {
public:
    const int outputs, inputs;
    const Storage storage;
    const int panel_width, panels;

    Matrix(const Kernels& kernels, int outputs, int inputs, Storage storage)
        : outputs(outputs),
          inputs(inputs),
          storage(storage),
          panel_width(kernels.panel_width),
          panels(divide_up(outputs, panel_width)),
          kernels_(kernels),
          depth_(divide_up(inputs, inputs_per_step(storage))),
          panel_bytes_(size_t(depth_) * panel_width * (storage == Storage::bfloat16 ? 2 : 4)) {
        std::memset(data_.reserve(panels * panel_bytes_), 0, panels * panel_bytes_);
        if (is_quantized()) {
            scales_.resize(size_t(panels) * panel_width);
            sums_.resize(scales_.size());
        }
    }

    bool is_quantized() const { return storage == Storage::int8 || storage == Storage::int16; }

    void set_row(int row, const float* values) {
        require(0 <= row && row < outputs, "a matrix has too many rows");
        if (storage == Storage::int8) return set_int8_row(row, values);
        if (storage == Storage::int16) return set_int16_row(row, values);
        if (storage == Storage::bfloat16) {
            uint16_t* first = bfloat16_row(row);
            for (int i = 0; i < inputs; ++i) first[size_t(i) * panel_width] = to_bfloat16(values[i]);
        } else {
            float* first = float_row(row);
            for (int i = 0; i < inputs; ++i) first[size_t(i) * panel_width] = values[i];
        }
    }

    // Adds a multiple of one row to `sums`, as an embedding's lookup does. No embedding is in int16.
    void add_row(int row, float factor, float* sums) const {
        if (row < 0 || row >= outputs) throw std::out_of_range("a token or a position is not in its table");
        if (storage == Storage::int8) {
            const int8_t* first = integer_row(row);
            std::vector<float> values(inputs);
            for (int i = 0; i < inputs; ++i) values[i] = first[byte_offset(i)];
            kernels_.hadamard(values.data(), inputs, values.data());
            for (int i = 0; i < inputs; ++i) sums[i] += factor * scales_[row] * values[i];
        } else if (storage == Storage::bfloat16) {
            const uint16_t* first = bfloat16_row(row);
            for (int i = 0; i < inputs; ++i) sums[i] += factor * from_bfloat16(first[size_t(i) * panel_width]);
        } else {
            const float* first = float_row(row);
            for (int i = 0; i < inputs; ++i) sums[i] += factor * first[size_t(i) * panel_width];
        }
    }

    // Returns a product with the fields that describe this matrix.
    Product product() const {
        Product product{};
        product.storage = storage;
        product.weights = data_.data();
        product.panel_bytes = panel_bytes_;
        product.depth = depth_;
        product.outputs = outputs;
        product.weight_scales = scales_.data();
        product.weight_sums = sums_.data();
        return product;
    }

private:
    // A product takes floats one at a time, and integers in groups.
    static int inputs_per_step(Storage storage) {
        if (storage == Storage::int8) return kGroupBytes;
        return storage == Storage::int16 ? kGroupBytes / 2 : 1;
    }

    char* panel_of(int row) const { return data_.data() + row / panel_width * panel_bytes_; }

    float* float_row(int row) const { return reinterpret_cast<float*>(panel_of(row)) + row % panel_width; }

    // The two halves of a panel are interleaved, so that a shift and a mask unpack them.
    uint16_t* bfloat16_row(int row) const {
        int column = row % panel_width, half = panel_width / 2;
        return reinterpret_cast<uint16_t*>(panel_of(row)) + 2 * (column % half) + column / half;
    }

    int8_t* integer_row(int row) const {
        return reinterpret_cast<int8_t*>(panel_of(row)) + row % panel_width * kGroupBytes;
    }

    size_t byte_offset(size_t byte) const {
        return byte / kGroupBytes * kGroupBytes * panel_width + byte % kGroupBytes;
    }

    void set_int8_row(int row, const float* original) {
        std::vector<float> values(inputs);
        kernels_.hadamard(original, inputs, values.data());
        float bound = 1e-20f;
        for (int i = 0; i < inputs; ++i) bound = std::max(bound, std::abs(values[i]));
        float factor = kernels_.max_int8_weight / bound;
        int8_t* first = integer_row(row);
        int sum = 0;
        for (int i = 0; i < inputs; ++i) {
            int integer = int(values[i] * factor + std::copysign(0.5f, values[i]));
            first[byte_offset(i)] = int8_t(integer);
            sum += integer;
        }
        scales_[row] = 1 / factor;
        sums_[row] = sum;
    }

    void set_int16_row(int row, const float* values) {
        std::vector<int16_t> integers(inputs);
        scales_[row] = kernels_.to_int16(values, inputs, integers.data());
        for (int i = 0; i < inputs; ++i) std::memcpy(integer_row(row) + byte_offset(2 * i), &integers[i], 2);
    }

    static uint16_t to_bfloat16(float value) {
        uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        return uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);  // To the nearest, and a tie to the even one.
    }

    static float from_bfloat16(uint16_t upper_bits) {
        uint32_t bits = uint32_t(upper_bits) << 16;
        float value;
        std::memcpy(&value, &bits, sizeof value);
        return value;
    }

    const Kernels& kernels_;
    const int depth_;
    const size_t panel_bytes_;
    Buffer<char> data_;
    std::vector<float> scales_;
    std::vector<int32_t> sums_;
};

struct Linear {
    const Matrix* weight = nullptr;
    std::vector<float> bias;  // Padded to whole panels.
};

// Applies linear layers on a pool of threads.
class Multiplier {
public:
    Multiplier(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

    // Computes the output [rows, outputs] of input rows that lie `stride` floats apart, or adds it to what is there.
    void operator()(const Linear& layer, const float* input, size_t stride, int rows, float* output, bool add = false) {
        const Matrix& weight = *layer.weight;
        Product product = weight.product();
        product.bias = layer.bias.data();
        product.input = reinterpret_cast<const char*>(input);
        product.input_bytes = stride * sizeof(float);
        product.output = output;
        product.adds_to_output = add;
        if (weight.is_quantized()) quantize_input(product, weight.inputs, rows);

        // A block of rows stays in the cache while the panels go by. With few rows, the wait for weights dominates.
        int row_blocks = divide_up(rows, kBlockRows);
        double work = double(std::max(rows, kRowsPerFetch)) * weight.inputs * weight.outputs;
        int tasks = pool_.task_count(work);
        int panel_blocks = std::min(weight.panels, divide_up(tasks, row_blocks));
        pool_.for_each(row_blocks * panel_blocks, work / (row_blocks * panel_blocks), [&](int block) {
            int first_row = block / panel_blocks * kBlockRows;
            int first_panel = weight.panels * (block % panel_blocks) / panel_blocks;
            int end_panel = weight.panels * (block % panel_blocks + 1) / panel_blocks;
            kernels_.multiply(product, first_row, std::min(rows, first_row + kBlockRows), first_panel, end_panel);
        });
    }

private:
    static constexpr int kBlockRows = 120;  // A multiple of every tile's height.
    static constexpr int kRowsPerFetch = 4;

    // Each row has a scale of its own, so that no result depends on its batch.
    void quantize_input(Product& product, int inputs, int rows) {
        size_t row_bytes = size_t(product.depth) * kGroupBytes;
        uint8_t* bytes = bytes_.reserve(rows * row_bytes);
        float* scales = scales_.reserve(rows);
        pool_.for_each(rows, 8.0 * inputs, [&](int row) {
            const float* values = reinterpret_cast<const float*>(product.input + row * product.input_bytes);
            uint8_t* output = bytes + row * row_bytes;
            std::fill_n(output + row_bytes - kGroupBytes, kGroupBytes, 0);  // What pads the last group meets zeros.
            if (product.storage == Storage::int8) {
                Buffer<float> rotated;
                kernels_.hadamard(values, inputs, rotated.reserve(inputs));
                scales[row] = kernels_.to_int8(rotated.data(), inputs, output);
            } else {
                scales[row] = kernels_.to_int16(values, inputs, reinterpret_cast<int16_t*>(output));
            }
        });
        product.input = reinterpret_cast<const char*>(bytes);
        product.input_bytes = row_bytes;
        product.input_scales = scales;
    }

    const Kernels& kernels_;
    ThreadPool& pool_;
    Buffer<uint8_t> bytes_;
    Buffer<float> scales_;
};
