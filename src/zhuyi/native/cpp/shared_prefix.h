// Prefix caching: the tokens that a language model's prompts begin with, such as an instruction, are read once.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "beam.h"

class SharedPrefix {
public:
    // Takes as much of the shortest prompt as another one has too. The shortest has least besides the instruction.
    void choose(const std::deque<Beam>& beams, size_t max_length) {
        auto is_shorter = [](const Beam& first, const Beam& second) {
            return first.prompt.size() < second.prompt.size();
        };
        const Beam& shortest = *std::min_element(beams.begin(), beams.end(), is_shorter);
        tokens_ = shortest.prompt;
        size_t length = 0;
        for (const Beam& beam : beams) {
            if (&beam != &shortest) length = std::max(length, length_in(beam));
        }
        tokens_.resize(std::min(length, max_length));
    }

    // Returns how many tokens of a prompt are shared. The last never is, since the search needs its logits.
    size_t length_in(const Beam& beam) const {
        auto ends = std::mismatch(tokens_.begin(), tokens_.end(), beam.prompt.begin(), beam.prompt.end() - 1);
        return ends.first - tokens_.begin();
    }

    // Makes room for the tokens' keys and values, and adds their rows to a pass, unless an earlier pass had them.
    void add_rows(std::vector<Row>& rows, size_t full_floats, size_t windowed_floats) {
        if (cache_.size() == tokens_.size()) return;
        int length = int(tokens_.size());
        memory_.extend(cache_, length, full_floats);
        if (windowed_floats) memory_.extend(window_cache_, length, windowed_floats);
        for (int position = 0; position < length; ++position) {
            rows.push_back({tokens_[position], position, &cache_, &window_cache_, nullptr});
        }
    }

    // Starts the caches of a beam's first hypothesis with the shared tokens.
    void share_with(Beam& beam) const {
        size_t length = length_in(beam);
        Hypothesis& hypothesis = beam.open[0];
        hypothesis.cache.assign(cache_.begin(), cache_.begin() + length);
        if (!window_cache_.empty())
            hypothesis.window_cache.assign(window_cache_.begin(), window_cache_.begin() + length);
    }

private:
    Tokens tokens_;
    Cache cache_, window_cache_;
    CacheMemory memory_;
};
