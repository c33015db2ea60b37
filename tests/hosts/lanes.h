// Real lanes for kernels that are compiled as C++: a thread each, meeting at barriers.
#pragma once
#include <barrier>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

typedef uint32_t uint;
#define ulong uint64_t
typedef uint16_t ushort;

inline thread_local uint lane_id;
inline std::unique_ptr<std::barrier<>> lane_barrier;

inline uint read_lane(uint value, uint from) {
    static uint posted[64];
    posted[lane_id] = value;
    lane_barrier->arrive_and_wait();
    value = posted[from];
    lane_barrier->arrive_and_wait();
    return value;
}

template <class Kernel> void run_lanes(uint lanes, Kernel body) {
    lane_barrier = std::make_unique<std::barrier<>>(lanes);
    std::vector<std::jthread> threads;
    for (uint l = 0; l < lanes; l++) threads.emplace_back([=] { lane_id = l; body(); });
}

template <class Kernel> void run_each(uint count, Kernel body) {
    for (lane_id = 0; lane_id < count; lane_id++) body();
}
