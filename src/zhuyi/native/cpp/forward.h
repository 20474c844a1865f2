// The forward pass of the encoder or the decoder, over a list of tokens from any sequences, with no padding.
#pragma once

#include <vector>

#include "cache.h"
#include "model.h"
#include "positions.h"

// One token of a pass. The tokens of a sequence follow one another, and so do the sequences of a source.
struct Row {
    int token, position;
    const Cache* cache;          // It has room for this token already.
    const Cache* window_cache;   // Likewise, for the layers with a sliding window.
    const Cache* source_cache;   // Of cross-attention.
    float* attention = nullptr;  // If not null, it gets the cross-attention of `recorded_layer`: [heads, source].
};

class ForwardPass {
public:
    std::vector<Row> rows;
    int recorded_layer = -1;

    ForwardPass(const Model& model, ThreadPool& pool)
        : model_(model),
          config_(model.config),
          kernels_(model.kernels),
          pool_(pool),
          multiply_(kernels_, pool),
          waves_(model.frequencies, config_),
          window_waves_(model.window_frequencies, config_) {}

    // The floats that a token has in the cache of one layer. The encoder's layers all use the same ones.
    size_t layer_floats() const { return 2 * size_t(config_.key_width()); }

    // Begins a pass over `rows`.
    void embed(const Stack& stack) {
        int widest = std::max(config_.query_width() + 2 * config_.key_width(), 2 * config_.feed_forward);
        states_.reserve(rows.size() * config_.width);
        normed_.reserve(rows.size() * config_.width);
        inner_.reserve(rows.size() * widest);
        mixed_.reserve(rows.size() * config_.query_width());
        for (const Row& row : rows) {
            waves_.extend_to(row.position);
            if (model_.has_window) window_waves_.extend_to(row.position);
        }
        pool_.for_each(count(), 50.0 * config_.width, [&](int index) { embed_row(stack, rows[index], state(index)); });
        normalize(stack.embedding_norm, states_.data());
    }

    void run_block(const Stack& stack, int layer) {
        const Block& block = stack.blocks[layer];
        attend_to_self(stack, block, stack.is_causal ? block.cache_slot * layer_floats() : 0);
        if (block.cross_attention.input.weight) attend_to_source(block.cross_attention, layer);
        feed_forward(block);
    }

    // Applies the encoder's last norm.
    void finish_encoding() { normalize(model_.encoder.norm, states_.data()); }

    // Writes the keys and values of the encoder's output for one layer of the decoder into the rows' source caches.
    void remember_source(int layer) {
        const Attention& attention = model_.decoder.blocks[layer].cross_attention;
        multiply_(attention.memory, states_.data(), config_.width, count(), inner_.data());
        pool_.for_each(count(), 8.0 * layer_floats(), [&](int index) {
            float* keys = inner_.data() + index * layer_floats();
            normalize_heads(attention.key_norm, keys, config_.key_value_heads);
            std::copy_n(keys, layer_floats(),
                        (*rows[index].source_cache)[rows[index].position] + layer * layer_floats());
        });
    }

    // Returns the logits [selected rows, vocabulary] after the decoder's last block. The first `screened` rows may be
    // exact only for their likely tokens.
    float* logits(const std::vector<int>& selected, int screened) {
        const Norm& norm = model_.decoder.norm;
        float* input = normed_.data();
        for (int index : selected) {
            std::copy_n(state(index), config_.width, input);
            if (norm.gain) normalize_row(norm, input, input);
            for (int i = 0; i < config_.width; ++i) input[i] *= config_.output_scale;
            input += config_.width;
        }
        float* logits = logits_.reserve(selected.size() * config_.target_vocabulary);
        size_t width = config_.width, vocabulary = config_.target_vocabulary;
        if (!model_.screen.weight) screened = 0;
        if (screened) {
            multiply_(model_.screen, normed_.data(), width, screened, logits);
            pool_.for_each(screened, 4.0 * vocabulary, [&](int row) {
                score_likely_tokens(normed_.data() + row * width, logits + row * vocabulary);
            });
        }
        if (int others = int(selected.size()) - screened) {
            multiply_(model_.output, normed_.data() + screened * width, width, others, logits + screened * vocabulary);
        }
        return logits;
    }

private:
    static constexpr int kMaxSharedQueries = 6;

    int count() const { return int(rows.size()); }

    float* state(int index) const { return states_.data() + size_t(index) * config_.width; }

    // Makes the logits near the highest exact. The errors of the others, some 1e-4 each, cancel in the softmax.
    void score_likely_tokens(const float* input, float* logits) const {
        constexpr float kRange = 5;  // In nats.
        int vocabulary = config_.target_vocabulary;
        float floor = kernels_.maximum(logits, vocabulary) - kRange;
        for (int token = 0; (token = kernels_.find_above(logits, token, vocabulary, floor)) < vocabulary; ++token) {
            const float* weights = model_.screen_rows + size_t(token) * config_.width;
            logits[token] = kernels_.dot(input, weights, config_.width) + model_.output.bias[token];
        }
    }

    void embed_row(const Stack& stack, const Row& row, float* output) const {
        std::fill_n(output, config_.width, 0.f);
        stack.embedding->add_row(row.token, config_.embedding_scale, output);
        if (stack.position_embedding) {
            stack.position_embedding->add_row(row.position + config_.first_position, 1, output);
        }
        if (config_.positions == Positions::sinusoidal) waves_.add_sinusoids(output, row.position);
    }

    // Norms and residual connections.

    void normalize_row(const Norm& norm, const float* input, float* output) const {
        kernels_.normalize(input, config_.width, norm.gain, norm.bias, config_.norm_epsilon, output);
    }

    void normalize(const Norm& norm, float* output) {
        if (!norm.gain) return;
        pool_.for_each(count(), 8.0 * config_.width,
                       [&](int index) { normalize_row(norm, state(index), output + size_t(index) * config_.width); });
    }

    void normalize_heads(const Norm& norm, float* features, int heads) const {
        for (int head = 0; norm.gain && head < heads; ++head) {
            float* values = features + head * config_.head_width;
            kernels_.normalize(values, config_.head_width, norm.gain, nullptr, config_.qk_norm_epsilon, values);
        }
    }

    // Computes a sublayer's first product into `inner_`.
    void enter_sublayer(const Norm& norm, const Linear& layer) {
        if (config_.norm_first) normalize(norm, normed_.data());
        multiply_(layer, config_.norm_first ? normed_.data() : states_.data(), config_.width, count(), inner_.data());
    }

    // Adds a sublayer's last product to the states.
    void leave_sublayer(const Norm& norm, const Norm& output_norm, const Linear& layer, const float* input,
                        size_t stride) {
        if (!output_norm.gain) {
            multiply_(layer, input, stride, count(), states_.data(), true);
        } else {
            multiply_(layer, input, stride, count(), normed_.data());
            pool_.for_each(count(), 8.0 * config_.width, [&](int index) {
                float* update = normed_.data() + size_t(index) * config_.width;
                normalize_row(output_norm, update, update);
                std::transform(update, update + config_.width, state(index), state(index), std::plus());
            });
        }
        if (!config_.norm_first) normalize(norm, states_.data());
    }

    // Sublayers.

    void feed_forward(const Block& block) {
        enter_sublayer(block.feed_norm, block.feed_input);
        size_t stride = block.feed_input.weight->outputs;
        pool_.for_each(count(), 16.0 * config_.feed_forward, [&](int index) {
            float* values = inner_.data() + index * stride;
            const float* factors = config_.gated ? values + config_.feed_forward : nullptr;
            kernels_.activate(config_.activation, values, factors, config_.feed_forward);
        });
        leave_sublayer(block.feed_norm, block.feed_output_norm, block.feed_output, inner_.data(), stride);
    }

    void attend_to_self(const Stack& stack, const Block& block, size_t cache_offset) {
        const Attention& attention = block.self_attention;
        enter_sublayer(attention.norm, attention.input);
        size_t stride = attention.input.weight->outputs;
        const Cache* Row::*cache = block.window ? &Row::window_cache : &Row::cache;
        queries_.resize(count());
        pool_.for_each(count(), 8.0 * stride, [&](int index) {
            const Row& row = rows[index];
            float* query = inner_.data() + index * stride;
            float* key = query + config_.query_width();
            normalize_heads(attention.query_norm, query, config_.heads);
            normalize_heads(attention.key_norm, key, config_.key_value_heads);
            if (config_.positions == Positions::rotary) {
                const Waves& waves = block.window ? window_waves_ : waves_;
                waves.rotate(query, config_.heads + config_.key_value_heads, row.position);
            }
            std::copy_n(key, layer_floats(), (*(row.*cache))[row.position] + cache_offset);

            int first_key = 0;
            int end_key = stack.is_causal ? row.position + 1 : int(row.cache->size());
            if (block.window) {
                first_key = std::max(0, row.position - block.window + 1);
                end_key = std::min(end_key, row.position + block.window);
            }
            queries_[index] = {query, mixed_row(index), row.position, first_key, end_key};
        });

        AttentionTask task = attention_task(cache_offset);
        task.bias = stack.position_bias;
        task.max_distance = stack.max_distance;
        task.slopes = model_.slopes;
        attend(task, cache, false);
        leave_sublayer(attention.norm, attention.output_norm, attention.output, mixed_.data(), config_.query_width());
    }

    void attend_to_source(const Attention& attention, int layer) {
        enter_sublayer(attention.norm, attention.input);
        for (int index = 0; index < count(); ++index) {
            float* query = inner_.data() + size_t(index) * config_.query_width();
            normalize_heads(attention.query_norm, query, config_.heads);
            queries_[index] = {query, mixed_row(index), 0, 0, int(rows[index].source_cache->size())};
        }
        attend(attention_task(layer * layer_floats()), &Row::source_cache, layer == recorded_layer);
        leave_sublayer(attention.norm, attention.output_norm, attention.output, mixed_.data(), config_.query_width());
    }

    float* mixed_row(int index) const { return mixed_.data() + size_t(index) * config_.query_width(); }

    AttentionTask attention_task(size_t cache_offset) const {
        AttentionTask task{};
        task.key_offset = cache_offset;
        task.value_offset = cache_offset + config_.key_width();
        task.heads = config_.heads;
        task.heads_per_key = config_.heads / config_.key_value_heads;
        task.head_width = config_.head_width;
        task.scale = config_.attention_scale;
        return task;
    }

    // Runs `queries_` against one of their rows' caches. Neighbours with the same cache read it together.
    void attend(const AttentionTask& common, const Cache* Row::*cache, bool records) {
        std::vector<int> starts;
        double work = 0;
        for (int index = 0; index < count(); ++index) {
            bool joins =
                index && rows[index].*cache == rows[index - 1].*cache && index - starts.back() < kMaxSharedQueries;
            if (!joins) starts.push_back(index);
            work += 8.0 * (queries_[index].end_key - queries_[index].first_key) * config_.query_width();
        }
        int groups = int(starts.size());
        starts.push_back(count());

        // If there are too few groups for the threads, the heads are divided as well.
        int parts = std::min(config_.key_value_heads, divide_up(pool_.task_count(work), 2 * groups));
        pool_.for_each(groups * parts, work / (groups * parts), [&](int item) {
            int group = item / parts, part = item % parts;
            AttentionTask task = common;
            task.queries = &queries_[starts[group]];
            task.query_count = starts[group + 1] - starts[group];
            task.tokens = (rows[starts[group]].*cache)->data();
            task.first_head = config_.key_value_heads * part / parts * task.heads_per_key;
            task.end_head = config_.key_value_heads * (part + 1) / parts * task.heads_per_key;
            Buffer<float> scores;
            task.scores =
                scores.reserve(size_t(task.query_count) * task.heads * task.queries[task.query_count - 1].end_key);
            kernels_.attend(task);
            if (records) record_weights(task, &rows[starts[group]]);
        });
    }

    static void record_weights(const AttentionTask& task, const Row* rows) {
        size_t keys = task.queries[0].end_key;
        for (int query = 0; query < task.query_count; ++query) {
            const float* weights = task.scores + query * task.heads * keys;
            float* output = rows[query].attention;
            if (output)
                std::copy(weights + task.first_head * keys, weights + task.end_head * keys,
                          output + task.first_head * keys);
        }
    }

    const Model& model_;
    const Config& config_;
    const Kernels& kernels_;
    ThreadPool& pool_;
    Multiplier multiply_;
    Buffer<float> states_, normed_, inner_, mixed_, logits_;  // Each is [rows, features].
    std::vector<Query> queries_;
    Waves waves_, window_waves_;
};
