// A search over many sources with continuous batching: as some finish, others take their place.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "beam.h"
#include "forward.h"
#include "shared_prefix.h"

enum class Status : int { done, stepped, working, needs_noise };

class Search {
public:
    const Model& model;
    const SearchSettings settings;
    std::deque<Beam> beams;  // They are started in this order.
    std::vector<int> active;

    Search(const Model& model, SearchSettings settings, int threads)
        : model(model), settings(std::move(settings)), pool_(threads), pass_(model, pool_) {
        pass_.recorded_layer = this->settings.recorded_layer;
    }

    // Works until all is done, or about so many seconds are over, or with `one_step` until a step ends.
    Status run(double seconds, bool one_step) {
        auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
        do {
            if (jobs_.empty() && !plan_step()) return Status::done;
            if (jobs_.size() == 1 && lacks_noise()) return Status::needs_noise;
            jobs_.front()();
            jobs_.pop_front();
        } while (!(one_step && jobs_.empty()) && std::chrono::steady_clock::now() < deadline);
        return jobs_.empty() ? Status::stepped : Status::working;
    }

private:
    // Enough rows to hide the wait for weights, and few enough for the processor's cache and the memory.
    static constexpr int kMaxRows = 120;
    static constexpr int kMaxLogits = 1 << 23;
    static constexpr int kMaxCachedTokens = 3000;
    static constexpr int kMaxPassTokens = 480;  // Unless one source has more.

    // Queues the jobs of the next step, a layer each, so that `run` can return soon. Returns whether there are any.
    bool plan_step() {
        auto is_done = [this](int index) { return beams[index].open.empty(); };
        active.erase(std::remove_if(active.begin(), active.end(), is_done), active.end());
        const Config& config = model.config;
        if (!config.encoder_layers && started_ == 0 && !beams.empty()) {
            prefix_.choose(beams, settings.context ? settings.context : SIZE_MAX);
        }
        size_t first_new = active.size();
        admit_sources();
        if (active.empty()) return false;

        if (config.encoder_layers && first_new < active.size()) {
            jobs_.push_back([this, first_new] { embed_sources(first_new); });
            plan_blocks(model.encoder);
            jobs_.push_back([this] { pass_.finish_encoding(); });
            for (int layer = 0; layer < config.decoder_layers; ++layer) {
                jobs_.push_back([this, layer] { pass_.remember_source(layer); });
            }
        }
        jobs_.push_back([this] { embed_hypotheses(); });
        plan_blocks(model.decoder);
        jobs_.push_back([this] { extend_hypotheses(); });
        return true;
    }

    bool lacks_noise() const {
        auto has_none = [this](int index) { return beams[index].noise.empty(); };
        return settings.is_sampled && std::any_of(active.begin(), active.end(), has_none);
    }

    void plan_blocks(const Stack& stack) {
        for (int layer = 0; layer < int(stack.blocks.size()); ++layer) {
            jobs_.push_back([this, &stack, layer] { pass_.run_block(stack, layer); });
        }
    }

    void admit_sources() {
        int max_rows = std::min(kMaxRows, kMaxLogits / model.config.target_vocabulary);
        // A beam starts with one hypothesis, and a pruned one seldom fills.
        auto rows_of = [this](const Beam& beam) {
            return beam.threshold ? std::max(int(beam.open.size()), (settings.beam + 1) / 2) : settings.beam;
        };
        auto input_of = [this](const Beam& beam) {
            return int(beam.source.size() + beam.prompt.size() - prefix_.length_in(beam));
        };
        auto cached_of = [&](const Beam& beam) {
            int expected_output = beam.source.empty() ? beam.limit : std::min(beam.limit, input_of(beam));
            return input_of(beam) + int64_t(std::max(expected_output, settings.min_tokens)) * rows_of(beam);
        };

        int64_t rows = 0, cached = 0, new_tokens = 0;
        for (int index : active) {
            rows += rows_of(beams[index]);
            cached += cached_of(beams[index]);
        }
        // Newcomers wait until they are several, for which the encoder's weights are fetched once.
        if (rows > max_rows * 7 / 8 || cached > kMaxCachedTokens * 7 / 8) return;
        for (; started_ < beams.size(); ++started_) {
            Beam& beam = beams[started_];
            rows += rows_of(beam);
            cached += cached_of(beam);
            new_tokens += input_of(beam);
            bool is_full = rows > max_rows || cached > kMaxCachedTokens || new_tokens > kMaxPassTokens;
            if (is_full && !active.empty() && started_ % settings.samples == 0) return;
            beam.start();
            active.push_back(int(started_));
        }
    }

    void embed_sources(size_t first_new) {
        pass_.rows.clear();
        encoder_memory_ = CacheMemory();
        encoder_caches_.assign(active.size() - first_new, {});
        for (size_t index = 0; index < encoder_caches_.size(); ++index) {
            Beam& beam = beams[active[first_new + index]];
            int length = int(beam.source.size());
            encoder_memory_.extend(encoder_caches_[index], length, pass_.layer_floats());
            beam.memory.extend(beam.source_cache, length, decoder_floats());
            for (int position = 0; position < length; ++position) {
                const Cache* cache = &encoder_caches_[index];
                pass_.rows.push_back({beam.source[position], position, cache, cache, &beam.source_cache});
            }
        }
        pass_.embed(model.encoder);
    }

    // Makes a row of each token that a hypothesis has not yet cached: its prompt at first, and later its last token.
    void embed_hypotheses() {
        pass_.rows.clear();
        prefix_.add_rows(pass_.rows, decoder_floats() - windowed_floats(), windowed_floats());
        for (int index : active) {
            Beam& beam = beams[index];
            if (beam.open[0].cache.empty()) prefix_.share_with(beam);
            beam.window_memory.free_before(int(beam.open[0].history.size()) - model.decoder.widest_window);
            for (Hypothesis& hypothesis : beam.open) {
                slide_context(hypothesis);
                int first = int(hypothesis.cache.size());
                int end = int(hypothesis.history.size()) - hypothesis.first_cached;
                extend_caches(beam, hypothesis, end - first);
                for (int position = first; position < end; ++position) {
                    int token = hypothesis.history[hypothesis.first_cached + position];
                    pass_.rows.push_back({token, position, &hypothesis.cache, &hypothesis.window_cache,
                                          &beam.source_cache, attention_of(beam, position)});
                }
                hypothesis.last_row = int(pass_.rows.size()) - 1;
            }
        }
        pass_.embed(model.decoder);
    }

    // Makes room for the last so many tokens of a hypothesis.
    void extend_caches(Beam& beam, Hypothesis& hypothesis, int tokens) const {
        beam.memory.extend(hypothesis.cache, tokens, decoder_floats() - windowed_floats());
        if (!windowed_floats()) return;
        int first = int(hypothesis.history.size()) - tokens;
        beam.window_memory.extend(hypothesis.window_cache, first, tokens, windowed_floats());
    }

    // Returns where the cross-attention at a position is recorded, or null.
    float* attention_of(Beam& beam, size_t position) const {
        if (settings.recorded_layer < 0 || position >= beam.prompt.size()) return nullptr;
        size_t floats = model.config.heads * beam.source.size();
        beam.attention.resize(beam.prompt.size() * floats);
        return beam.attention.data() + position * floats;
    }

    // As in models/restarting_decoder.py.
    void slide_context(Hypothesis& hypothesis) const {
        int length = int(hypothesis.history.size());
        if (!settings.context || length - hypothesis.first_cached <= settings.context) return;
        hypothesis.first_cached = length - settings.kept_context;
        hypothesis.cache.clear();
        hypothesis.window_cache.clear();
    }

    void extend_hypotheses() {
        // A beam that is pruned has no use for unlikely tokens, so its logits are screened. Such beams come first.
        std::vector<int> rows;
        std::vector<size_t> first_logits(active.size());
        int screened = 0;
        for (bool is_pruned : {true, false}) {
            for (size_t index = 0; index < active.size(); ++index) {
                const Beam& beam = beams[active[index]];
                if ((beam.threshold != 0) != is_pruned) continue;
                first_logits[index] = rows.size();
                for (const Hypothesis& hypothesis : beam.open) rows.push_back(hypothesis.last_row);
            }
            if (is_pruned) screened = int(rows.size());
        }

        float* logits = pass_.logits(rows, screened);
        int vocabulary = model.config.target_vocabulary;
        pool_.for_each(int(active.size()), 16.0 * vocabulary * settings.beam, [&](int index) {
            beams[active[index]].step(logits + first_logits[index] * vocabulary, vocabulary);
        });
    }

    size_t decoder_floats() const { return model.config.decoder_layers * pass_.layer_floats(); }

    size_t windowed_floats() const { return model.decoder.windowed_layers * pass_.layer_floats(); }

    ThreadPool pool_;
    ForwardPass pass_;
    std::deque<std::function<void()>> jobs_;
    size_t started_ = 0;
    SharedPrefix prefix_;
    CacheMemory encoder_memory_;
    std::vector<Cache> encoder_caches_;
};
