// The beam of one source, and the rules on its tokens. It follows search/beam.py and search/rules.py.
// Greedy search and sampling are a beam of one that stops early.
#pragma once

#include <cmath>
#include <vector>

#include "constraints.h"
#include "forward.h"
#include "sampling.h"

// The same as `SearchConfig` in library.py. `GenerationConfig` explains the fields.
struct SearchConfig {
    int beam;
    int samples;  // So many beams in a row belong to one source, and start together.
    int min_tokens, no_repeat;
    int first, last;  // Or -1.
    int context;      // If not 0, a hypothesis whose cache has so many tokens starts anew from the last `kept_context`.
    int kept_context;
    int recorded_layer;  // The layer whose cross-attention to record for each prompt, or -1.
    bool early_stopping, ended_first, renormalise, is_sampled;
    float repetition_penalty;
    double length_penalty, length_offset;
    SamplingConfig sampling;
};

struct SearchSettings : SearchConfig {
    Tokens ends, banned, banned_first;

    double rank(double log_probability, int length) const {
        return log_probability / std::pow((length_offset + length) / (length_offset + 1), length_penalty);
    }
};

struct Reward {
    Tokens ngram;
    float amount;
};

struct Hypothesis {
    Tokens history;        // The prompt and the generated tokens.
    float total = 0;       // The cumulative log-probability.
    int first_cached = 0;  // The index in the history of the cache's first token.
    int last_row = 0;      // Of the current pass.
    Cache cache, window_cache;
    Progress progress;
    std::vector<bool> was_rewarded;
};

struct Output {
    Tokens tokens;  // With the end token, if there is one.
    float total;
    double score;
};

class Beam {
public:
    Tokens source, prompt;
    int limit = 0;  // Of the generated tokens.
    // If not 0, a hypothesis is pruned when it is so many nats behind the best candidate, or the best output.
    float threshold = 0, finished_threshold = 0;
    Constraints constraints;
    std::vector<Reward> rewards;

    std::vector<Hypothesis> open;
    std::vector<Output> outputs;   // Best first.
    std::vector<float> noise;      // With sampling, that of the current step.
    std::vector<float> attention;  // If it is recorded: [prompt, heads, source].
    Cache source_cache;
    CacheMemory memory;
    WindowMemory window_memory;

    Beam(const Kernels& kernels, const SearchSettings& settings) : kernels_(kernels), settings_(settings) {}

    void start() {
        for (const Phrase& phrase : constraints.phrases) {
            auto [lowest, highest] = std::minmax({phrase.parent, phrase.after, phrase.closes});
            require(lowest >= kNoPhrase && highest < int(constraints.phrases.size()), "a phrase refers to none");
        }
        Hypothesis& hypothesis = open.emplace_back();
        hypothesis.history = prompt;
        hypothesis.progress = constraints.start();
        hypothesis.was_rewarded.resize(rewards.size());
    }

    // Extends the open hypotheses by a token, given their logits [hypotheses, vocabulary], which it overwrites.
    void step(float* logits, int vocabulary) {
        // Each end token ends at most one candidate a hypothesis, so this many leave a full beam.
        size_t wanted = settings_.beam == 1 ? 1 : (1 + settings_.ends.size()) * settings_.beam;
        std::vector<Candidate> candidates;
        for (size_t parent = 0; parent < open.size(); ++parent) {
            Scores scores{logits + parent * vocabulary, vocabulary, 0};
            apply_rules(open[parent], scores);
            if (!settings_.is_sampled) {
                collect_best(int(parent), scores, wanted, candidates);
            } else if (int token = sample(kernels_, scores, settings_.sampling, noise.data()); token >= 0) {
                candidates.push_back({open[parent].total + (scores.values[token] - scores.offset), int(parent), token});
            }
        }
        noise.clear();
        if (candidates.empty() && settings_.beam == 1 && length_) return cut_off();  // The rules leave no token.
        ++length_;
        advance(candidates);

        if (length_ >= limit) return cut_off();
        if (!may_improve()) close();
    }

    // Ends the search, with the open hypotheses as outputs.
    void cut_off() {
        size_t vacancies = settings_.ended_first ? settings_.beam - outputs.size() : settings_.beam;
        for (size_t index = 0; index < std::min(vacancies, open.size()); ++index) {
            add_output(generated(open[index]), open[index].total);
        }
        close();
    }

    Tokens generated(const Hypothesis& hypothesis) const {
        return Tokens(hypothesis.history.begin() + prompt.size(), hypothesis.history.end());
    }

private:
    struct Candidate {
        float total;
        int parent, token;
    };

    // Rules.

    void apply_rules(const Hypothesis& hypothesis, Scores& scores) const {
        // As in transformers, the repetition penalty follows the softmax only in beam search.
        if (settings_.beam == 1) penalise_repetition(hypothesis.history, scores);
        add_rewards(hypothesis, scores);
        scores.offset = kernels_.log_sum_exp(scores.values, scores.count);
        if (settings_.beam > 1) penalise_repetition(hypothesis.history, scores);

        scores.ban(settings_.banned);
        if (length_ < settings_.min_tokens) scores.ban(settings_.ends);
        if (length_ == 0) scores.ban(settings_.banned_first);
        if (settings_.no_repeat) ban_repeated_ngrams(hypothesis.history, scores);
        if (settings_.first >= 0 && length_ == 0) force(settings_.first, scores);
        if (settings_.last >= 0 && length_ == limit - 1) force(settings_.last, scores);
        if (settings_.renormalise) scores.offset = kernels_.log_sum_exp(scores.values, scores.count);

        if (length_ == 0) scores.offset += constraints.phrases.size() * constraints.reward;
        constraints.apply(hypothesis.progress, settings_.ends, limit - length_, scores);
    }

    static void force(int token, Scores& scores) {
        scores.values[token] = scores.offset = 0;
        scores.ban_all_but({token});
    }

    void penalise_repetition(const Tokens& history, Scores& scores) const {
        float penalty = settings_.repetition_penalty;
        if (penalty == 1) return;
        Tokens distinct = history;
        std::sort(distinct.begin(), distinct.end());
        distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
        for (int token : distinct) {
            float score = scores.values[token] - scores.offset;
            scores.values[token] = (score < 0 ? score * penalty : score / penalty) + scores.offset;
        }
    }

    void ban_repeated_ngrams(const Tokens& history, Scores& scores) const {
        int prefix = settings_.no_repeat - 1;
        for (int start = 0; start + prefix < int(history.size()); ++start) {
            bool repeats = std::equal(history.end() - prefix, history.end(), history.begin() + start);
            if (repeats) scores.values[history[start + prefix]] = kBanned;
        }
    }

    static bool ends_with_start_of(const Tokens& history, const Tokens& ngram, size_t length) {
        return length <= history.size() && std::equal(history.end() - length, history.end(), ngram.begin());
    }

    void add_rewards(const Hypothesis& hypothesis, Scores& scores) const {
        for (size_t index = 0; index < rewards.size(); ++index) {
            const Tokens& ngram = rewards[index].ngram;
            if (!hypothesis.was_rewarded[index] && ends_with_start_of(hypothesis.history, ngram, ngram.size() - 1)) {
                scores.values[ngram.back()] += rewards[index].amount;
            }
        }
    }

    // Bookkeeping.

    // Merges a hypothesis's continuations into the `wanted` best candidates so far, which are sorted.
    void collect_best(int parent, const Scores& scores, size_t wanted, std::vector<Candidate>& best) const {
        float total = open[parent].total;
        for (int token = 0;; ++token) {
            float floor = best.size() < wanted ? kBanned : best.back().total - total + scores.offset;
            token = kernels_.find_above(scores.values, token, scores.count, floor);
            if (token == scores.count) return;
            Candidate candidate{total + (scores.values[token] - scores.offset), parent, token};
            if (!std::isfinite(candidate.total)) continue;
            auto is_worse = [&](const Candidate& other) { return other.total < candidate.total; };
            best.insert(std::partition_point(best.begin(), best.end(), std::not_fn(is_worse)), candidate);
            if (best.size() > wanted) best.pop_back();
        }
    }

    // Makes outputs of the candidates that end, and the next beam of the others.
    void advance(const std::vector<Candidate>& candidates) {
        size_t beam = settings_.beam;
        for (size_t index = 0; index < std::min(beam, candidates.size()); ++index) {
            const Candidate& candidate = candidates[index];
            if (!contains(settings_.ends, candidate.token)) continue;
            Tokens tokens = generated(open[candidate.parent]);
            tokens.push_back(candidate.token);
            add_output(std::move(tokens), candidate.total);
        }

        std::vector<Hypothesis> next;
        for (const Candidate& candidate : candidates) {
            if (next.size() == beam || is_far_behind(candidate.total, candidates[0].total)) break;
            if (!contains(settings_.ends, candidate.token)) next.push_back(extended(candidate));
        }
        open = std::move(next);
    }

    bool is_far_behind(float total, float best_total) const {
        if (!threshold) return false;
        if (total + threshold < best_total) return true;
        return !outputs.empty() && settings_.rank(total + finished_threshold, length_) < outputs[0].score;
    }

    Hypothesis extended(const Candidate& candidate) const {
        Hypothesis hypothesis = open[candidate.parent];
        hypothesis.history.push_back(candidate.token);
        hypothesis.total = candidate.total;
        constraints.advance(hypothesis.progress, candidate.token);
        for (size_t index = 0; index < rewards.size(); ++index) {
            const Tokens& ngram = rewards[index].ngram;
            if (ends_with_start_of(hypothesis.history, ngram, ngram.size())) hypothesis.was_rewarded[index] = true;
        }
        return hypothesis;
    }

    void add_output(Tokens tokens, float total) {
        double score = settings_.rank(total, std::max(1, length_));
        auto is_worse = [&](const Output& other) { return other.score < score; };
        outputs.insert(std::find_if(outputs.begin(), outputs.end(), is_worse), {std::move(tokens), total, score});
        if (int(outputs.size()) > settings_.beam) outputs.pop_back();
    }

    bool may_improve() const {
        if (open.empty()) return false;
        if (int(outputs.size()) < settings_.beam) return true;
        return !settings_.early_stopping && settings_.rank(open[0].total, length_) > outputs.back().score;
    }

    void close() {
        open = std::vector<Hypothesis>();
        noise = std::vector<float>();
        source_cache = Cache();
        memory = CacheMemory();
        window_memory = WindowMemory();
    }

    const Kernels& kernels_;
    const SearchSettings& settings_;
    int length_ = 0;  // The tokens generated so far.
};
