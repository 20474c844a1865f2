// A Transformer's configuration and weights. They never change once it is assembled, so threads can share it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "matrix.h"

enum class Positions : int { none, rotary, sinusoidal, learnt, buckets, alibi };

// The same as `Config` in library.py. `ModelConfig` explains the fields.
struct Config {
    int width, feed_forward, heads, key_value_heads, head_width;
    int encoder_layers, decoder_layers;
    int source_vocabulary, target_vocabulary;
    Activation activation;
    Positions positions;
    int first_position;  // Of learnt or sinusoidal positions.
    bool gated, norm_first, layer_norm, embedding_norm, sandwich_norm, qk_norm, in_halves, tied, shared_vocabulary;
    float norm_epsilon, qk_norm_epsilon, embedding_scale, attention_scale, output_scale;

    int query_width() const { return heads * head_width; }
    int key_width() const { return key_value_heads * head_width; }
};

struct Norm {
    const float* gain = nullptr;  // Null if the model has no such norm.
    const float* bias = nullptr;
};

struct Attention {
    Norm norm, output_norm, query_norm, key_norm;
    Linear input;   // The queries, and in self-attention the keys and values after them.
    Linear memory;  // The keys and values of cross-attention.
    Linear output;
};

// The frequencies of rotary or sinusoidal positions.
struct Frequencies {
    const float* values = nullptr;
    int count = 0;
    float magnitude = 1;
};

struct Block {
    Attention self_attention, cross_attention;
    int window = 0;      // If not 0, self-attention sees only keys that are less than so many positions away.
    int cache_slot = 0;  // Its number among the stack's layers with a window, or among those without.
    Norm feed_norm, feed_output_norm;
    Linear feed_input;  // In a gated layer, the gate comes first.
    Linear feed_output;
};

struct Stack {
    bool is_causal;
    const Matrix* embedding;
    const Matrix* position_embedding = nullptr;
    const float* position_bias = nullptr;
    int max_distance = 0;
    Norm embedding_norm, norm;
    std::vector<Block> blocks;
    int windowed_layers = 0, widest_window = 0;
};

class Model {
public:
    const Kernels& kernels;
    const Config config;
    // Python fills these two by name, and then calls `assemble`.
    std::map<std::string, Matrix> matrices;
    std::map<std::string, std::vector<float>> vectors;

    Stack encoder{}, decoder{};
    Linear output;
    Linear screen;  // If the model has one: the output layer in int16, and its rows in float32.
    const float* screen_rows = nullptr;
    Frequencies frequencies, window_frequencies;
    const float* slopes = nullptr;
    bool has_window = false;

    Model(const Kernels& kernels, const Config& config) : kernels(kernels), config(config) {}

    // Finds each layer's weights. A missing one, or one of another shape, is an error.
    void assemble() {
        require(config.heads % config.key_value_heads == 0, "the key and value heads do not divide the heads");
        if (config.positions == Positions::rotary || config.positions == Positions::sinusoidal) {
            frequencies = frequencies_named("frequencies");
            window_frequencies = frequencies_named("window_frequencies");
        }
        if (config.positions == Positions::alibi) slopes = vector("slopes", config.heads);

        decoder = stack("decoder", config.decoder_layers, true);
        decoder.embedding = &matrix("decoder.embedding", config.target_vocabulary, config.width);
        output = linear(config.tied ? "decoder.embedding" : "decoder.output", config.target_vocabulary, config.width);
        if (matrices.count("decoder.screen")) {
            screen = {&matrix("decoder.screen", config.target_vocabulary, config.width), output.bias};
            screen_rows = vector("decoder.screen.rows", config.target_vocabulary * config.width);
        }
        if (config.encoder_layers) {
            encoder = stack("encoder", config.encoder_layers, false);
            const char* embedding = config.shared_vocabulary ? "decoder.embedding" : "encoder.embedding";
            encoder.embedding = &matrix(embedding, config.source_vocabulary, config.width);
        }
    }

private:
    const Matrix& matrix(const std::string& name, int outputs, int inputs) const {
        auto found = matrices.find(name);
        require(found != matrices.end(), name + " is missing");
        require(found->second.outputs == outputs && found->second.inputs == inputs, name + " has another shape");
        return found->second;
    }

    const float* vector(const std::string& name, int size) const {
        auto found = vectors.find(name);
        require(found != vectors.end() && int(found->second.size()) == size, name + " is missing or has another size");
        return found->second.data();
    }

    Frequencies frequencies_named(const std::string& name) const {
        int count = (config.positions == Positions::rotary ? config.head_width : config.width) / 2;
        return {vector(name, count), count, *vector(name + ".magnitude", 1)};
    }

    Linear linear(const std::string& name, int outputs, int inputs) const {
        const Matrix& weight = matrix(name, outputs, inputs);
        std::vector<float> bias(size_t(weight.panels) * weight.panel_width);
        std::copy_n(vector(name + ".bias", outputs), outputs, bias.begin());
        return {&weight, std::move(bias)};
    }

    Norm norm(const std::string& name) const {
        const float* bias = config.layer_norm ? vector(name + ".bias", config.width) : nullptr;
        return {vector(name + ".weight", config.width), bias};
    }

    Attention attention(const std::string& block, const std::string& kind) const {
        std::string name = block + kind + "_attention";
        Attention attention;
        attention.norm = norm(block + kind + "_norm");
        if (kind == "self") {
            attention.input = linear(name + ".input", config.query_width() + 2 * config.key_width(), config.width);
        } else {
            attention.input = linear(name + ".input", config.query_width(), config.width);
            attention.memory = linear(name + ".memory", 2 * config.key_width(), config.width);
        }
        attention.output = linear(name + ".output", config.width, config.query_width());
        if (config.qk_norm) {
            attention.query_norm.gain = vector(name + ".query_norm.weight", config.head_width);
            attention.key_norm.gain = vector(name + ".key_norm.weight", config.head_width);
        }
        return attention;
    }

    Stack stack(const std::string& name, int layers, bool is_causal) {
        Stack stack{};
        stack.is_causal = is_causal;
        if (config.positions == Positions::learnt) {
            stack.position_embedding = &matrices.at(name + ".positions");
            require(stack.position_embedding->inputs == config.width, name + ".positions has another width");
        }
        if (config.positions == Positions::buckets) {
            stack.max_distance = int(vectors.at(name + ".position_bias").size()) / config.heads / 2;
            stack.position_bias = vector(name + ".position_bias", (2 * stack.max_distance + 1) * config.heads);
        }
        if (config.embedding_norm) stack.embedding_norm = norm(name + ".embedding_norm");
        if (config.norm_first) stack.norm = norm(name + ".norm");

        const float* windows = vector(name + ".windows", layers);
        for (int layer = 0; layer < layers; ++layer) {
            std::string prefix = name + ".blocks." + std::to_string(layer) + ".";
            Block& block = stack.blocks.emplace_back();
            block.window = int(windows[layer]);
            block.cache_slot = block.window ? stack.windowed_layers++ : layer - stack.windowed_layers;
            stack.widest_window = std::max(stack.widest_window, block.window);
            has_window = has_window || block.window;
            block.self_attention = attention(prefix, "self");
            if (is_causal && config.encoder_layers) block.cross_attention = attention(prefix, "cross");
            block.feed_norm = norm(prefix + "feed_norm");
            if (config.sandwich_norm) {
                block.self_attention.output_norm = norm(prefix + "self_output_norm");
                block.feed_output_norm = norm(prefix + "feed_output_norm");
            }
            int inner = config.gated ? 2 * config.feed_forward : config.feed_forward;
            block.feed_input = linear(prefix + "feed_forward.input", inner, config.width);
            block.feed_output = linear(prefix + "feed_forward.output", config.width, config.feed_forward);
        }
        return stack;
    }
};
