/* Shared by the test hosts: compares a warp with vectors.h. */
#include <stdio.h>
#include "vectors.h"

static int right_vectors;

static void check_warp(int warp, const uint64_t* hashes) {
    for (int lane = 0; lane < 32; lane++) right_vectors += hashes[lane] == IGNEUM_VEC_OUT[warp][lane];
}

static int report(void) {
    printf("%d of %d\n", right_vectors, 32 * IGNEUM_VEC_WARPS);
    return right_vectors != 32 * IGNEUM_VEC_WARPS;
}
