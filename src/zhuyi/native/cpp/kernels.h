// The vectorised loops. kernels.cpp is compiled once for each instruction set, and one is chosen at run time.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum class Storage : int { float32, bfloat16, int8, int16 };
enum class Activation : int { relu, gelu, gelu_tanh, silu };

// An integer product takes four bytes of inputs at a time.
constexpr int kGroupBytes = 4;
// In int16, each vector is scaled to this length. That keeps every value, and every dot product, in range.
constexpr float kInt16Length = 32000;

// output = input @ weight.T + bias, for some rows of the input and some panels of a Matrix.
struct Product {
    Storage storage;
    const char* weights;  // The whole matrix, as matrix.h lays it out.
    size_t panel_bytes;
    int depth;  // The number of inputs; in integers, of their groups.
    int outputs;
    const float* bias;           // This and the next two are padded to whole panels.
    const float* weight_scales;  // In integers, for each output.
    const int32_t* weight_sums;  // In int8, for each output.
    const char* input;           // Floats, or quantized ones.
    size_t input_bytes;          // From one row to the next.
    const float* input_scales;   // In integers, for each row.
    float* output;               // [rows, outputs]
    bool adds_to_output;
};

struct Query {
    const float* features;  // [heads, head width]
    float* output;          // [heads, head width]
    int position;
    int first_key, end_key;
};

// The attention of a few queries to one list of tokens.
struct AttentionTask {
    const Query* queries;
    int query_count;
    float* const* tokens;  // Each token's cached keys and values lie at these offsets.
    size_t key_offset, value_offset;
    int first_head, end_head;
    int heads, heads_per_key, head_width;
    float scale;
    const float* bias;  // Null, or [2 * max_distance + 1, heads], by the distance from the key to the query.
    int max_distance;
    const float* slopes;  // Null, or ALiBi's for each head.
    float* scores;        // [queries, heads, end of the keys]. The weights are left here.
};

struct Kernels {
    int panel_width;  // The outputs that a product computes side by side.
    int max_int8_weight;
    void (*multiply)(const Product&, int first_row, int end_row, int first_panel, int end_panel);
    // A Hadamard transform, which is its own inverse. runtime/hadamard.py says why int8 needs it.
    void (*hadamard)(const float* values, int count, float* output);
    // These two return the scale.
    float (*to_int8)(const float* values, int count, uint8_t* output);
    float (*to_int16)(const float* values, int count, int16_t* output);
    float (*dot)(const float* first, const float* second, int count);
    // LayerNorm, or with no bias RMSNorm.
    void (*normalize)(const float* values, int count, const float* gain, const float* bias, float epsilon,
                      float* output);
    // In place. The factors, if any, are the other half of a gated layer.
    void (*activate)(Activation, float* values, const float* factors, int count);
    void (*attend)(const AttentionTask&);
    float (*maximum)(const float* values, int count);
    float (*log_sum_exp)(const float* values, int count);
    // Returns the first index from `start` whose value exceeds the threshold, or `count`.
    int (*find_above)(const float* values, int start, int count, float threshold);
};
