/* A verifier in C99, on a pack's headers. The test writes instructions.inc from program.json. */
#define IGNEUM_NO_CUDA
#include <stdlib.h>
#include "program.h"
#include "report.h"

enum { LOAD, WLOAD, ADD, SUB, MUL, MULHI, XOR, OR, ROTL, ROTR, MAD, SHFL };
static const struct { uint32_t op, dst, src, src2, imm, imm2, rot, bit, mask; } code[IGNEUM_INSTR_COUNT] = {
#include "instructions.inc"
};

#if IGNEUM_DATASET_MODE
#include "memhard.h"
static uint32_t* cache;
static uint32_t word(uint32_t i) { return mh_word(cache, i); }
#else
static uint32_t word(uint32_t i) {
    uint32_t x = (i ^ IGNEUM_DAY0) * 0x9E3779B1u;
    x = ((x ^ x >> 15) + IGNEUM_DAY1) * 0x85EBCA77u;
    x = (x ^ x >> 13) * 0xC2B2AE3Du;
    return x ^ x >> 16;
}
#endif

static uint32_t rotl(uint32_t x, uint32_t n) { return n % 32 ? x << n % 32 | x >> (32 - n % 32) : x; }

static void hash_warp(uint32_t base, uint64_t* out) {
    const uint32_t w[8] = IGNEUM_SEEDW_INIT;
    uint32_t r[IGNEUM_LANES][8], sel[IGNEUM_LANES], next[IGNEUM_LANES];
    for (uint32_t l = 0; l < 32; l++)
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t x = ((base + l) ^ w[i]) + 0x9E3779B9u * (i + 1);
            x = (x ^ x >> 16) * 0x7FEB352Du;
            x = (x ^ x >> 15) * 0x846CA68Bu;
            r[l][i] = x ^ x >> 16 ^ w[(i + 1) % 8];
        }
    for (int step = 0; step < IGNEUM_ITERATIONS * IGNEUM_INSTR_COUNT; step++) {
        const int i = step % IGNEUM_INSTR_COUNT;
        for (uint32_t l = 0; l < 32; l++) {
            const uint32_t d = r[l][code[i].dst], a = r[l][code[i].src];
            if (i == 0) sel[l] = r[l][0];
            switch (code[i].op) {
            case LOAD: next[l] = d ^ word(a & IGNEUM_MASK); break;
            case WLOAD: next[l] = d ^ word((r[0][code[i].src] & IGNEUM_MASK & ~31u) + l); break;
            case ADD: next[l] = d + a + (sel[l] >> code[i].bit & 1 ? code[i].imm2 : code[i].imm); break;
            case SUB: next[l] = d - a; break;
            case MUL: next[l] = d * a; break;
            case MULHI: next[l] = (uint32_t)((uint64_t)d * a >> 32); break;
            case XOR: next[l] = d ^ a; break;
            case OR: next[l] = d | a; break;
            case ROTL: next[l] = rotl(d, code[i].rot); break;
            case ROTR: next[l] = rotl(d, 32 - a % 32); break;
            case MAD: next[l] = d + a * r[l][code[i].src2]; break;
            default: next[l] = d ^ r[l ^ code[i].mask][code[i].src];
            }
        }
        for (int l = 0; l < 32; l++) r[l][code[i].dst] = next[l];
    }
    for (int l = 0; l < 32; l++) {
        out[l] = 0;
        for (uint32_t i = 0; i < 4; i++) out[l] ^= rotl(r[l][i], 7 * i) | (uint64_t)rotl(r[l][4 + i], 9 * i) << 32;
    }
}

int main(void) {
    int wrong = 0;
#if IGNEUM_DATASET_MODE
    uint32_t item[16];
    uint64_t fnv = 0xCBF29CE484222325u;
    cache = malloc((size_t)4 << IGNEUM_CACHE_LOG2_WORDS);
    for (uint32_t g = 0; g < IGNEUM_CACHE_SEGMENTS; g++) mh_cache_segment(cache, g);
    for (size_t i = 0; i < (size_t)4 << IGNEUM_CACHE_LOG2_WORDS; i++) fnv = (fnv ^ ((uint8_t*)cache)[i]) * 0x100000001B3u;
    mh_item(cache, 0, item);
    wrong += fnv != IGNEUM_CACHE_FNV64;
    for (int i = 0; i < 16; i++)
        wrong += item[i] != IGNEUM_DS_HEAD[i] || cache[i] != IGNEUM_CACHE_HEAD[i] ||
                 cache[(1 << IGNEUM_CACHE_LOG2_WORDS) - 16 + i] != IGNEUM_CACHE_LAST[i];
#endif
    wrong += word(IGNEUM_DS_LAST_INDEX) != IGNEUM_DS_LAST;
    for (int i = 0; i < IGNEUM_DS_SAMPLES; i++) wrong += word(IGNEUM_DS_SAMPLE_INDEX[i]) != IGNEUM_DS_SAMPLE_VALUE[i];
    for (int warp = 0; warp < IGNEUM_VEC_WARPS; warp++) {
        uint64_t out[32];
        hash_warp(IGNEUM_VEC_BASE[warp], out);
        check_warp(warp, out);
    }
    for (const char* c = IGNEUM_SEED_STRING; *c; c++) printf("%02x", (unsigned char)*c);
    printf("\n");
    return report() || wrong;
}
