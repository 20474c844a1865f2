// The KV cache.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "matrix.h"

// The cache of one sequence: for each token, the address of its keys and values in all layers. Hypotheses with a
// common prefix have the same addresses for it, so reordering a beam copies no keys.
using Cache = std::vector<float*>;

// Owns the keys and values of one source and all of its hypotheses.
class CacheMemory {
public:
    void extend(Cache& cache, int tokens, size_t floats_per_token) {
        float* start = blocks_.emplace_back().reserve(tokens * floats_per_token);
        for (int token = 0; token < tokens; ++token) cache.push_back(start + token * floats_per_token);
    }

private:
    std::vector<Buffer<float>> blocks_;
};

// The same for the layers with a sliding window, which frees the tokens that have left it.
class WindowMemory {
public:
    // `first` is the index of the first new token in its sequence.
    void extend(Cache& cache, int first, int tokens, size_t floats_per_token) {
        for (int done = 0; done < tokens; done += kBlockTokens) {
            int count = std::min(kBlockTokens, tokens - done);
            Block& block = blocks_.emplace_back();
            block.end = first + done + count;
            block.memory.extend(cache, count, floats_per_token);
        }
    }

    // The addresses of these tokens stay in the caches, and must not be read again.
    void free_before(int index) {
        while (!blocks_.empty() && blocks_.front().end <= index) blocks_.pop_front();
    }

private:
    static constexpr int kBlockTokens = 64;  // A prompt is freed in parts of this size.

    struct Block {
        CacheMemory memory;
        int end;
    };
    std::deque<Block> blocks_;
};
