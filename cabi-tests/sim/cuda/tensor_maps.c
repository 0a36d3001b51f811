// Tiled tensor maps, with the requirements that cuda.h lists for those that are not interleaved or packed.
#include "driver.h"
#include <string.h>

static const unsigned ELEMENT_SIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

static Status encode_tensor_map(CUtensorMap *result, CUtensorMapDataType type, unsigned rank, void *address,
                                const cuuint64_t *dimensions, const cuuint64_t *strides, const cuuint32_t *tile,
                                const cuuint32_t *steps, CUtensorMapSwizzle swizzle) {
    TRY(device_require_current());
    if (get_compute_capability() < 90)
        return UNSUPPORTED;
    if ((uintptr_t)result % 64 || (uintptr_t)address % 16 || type >= ARRAY_LENGTH(ELEMENT_SIZES) || rank < 1 ||
        rank > 5)
        return INVALID_VALUE;
    offramp_sim_tensor_map map = {.address = address, .rank = rank, .element_size = ELEMENT_SIZES[type]};
    size_t row = tile[0] * map.element_size, extent = dimensions[0] * map.element_size;
    if (row % 16 || swizzle > CU_TENSOR_MAP_SWIZZLE_128B || (swizzle && row > 16u << swizzle))
        return INVALID_VALUE;
    for (unsigned i = 0; i < rank; i++) {
        if (!dimensions[i] || dimensions[i] > 1ul << 32 || !tile[i] || tile[i] > 256 || !steps[i] || steps[i] > 8)
            return INVALID_VALUE;
        map.dimensions[i] = dimensions[i];
        map.tile[i] = tile[i];
        if (i == 0)
            continue;
        if (strides[i - 1] % 16 || strides[i - 1] >= 1ul << 40)
            return INVALID_VALUE;
        map.strides[i - 1] = strides[i - 1];
        extent += (dimensions[i] - 1) * strides[i - 1];
    }
    if (!memory_is_on_device(current_device, address, extent))
        report_misuse("the tensor of %zu bytes at %p is not in this device's memory", extent, address);
    _Static_assert(sizeof map <= sizeof *result, "a tensor map holds the description");
    memcpy(memset(result, 0, sizeof *result), &map, sizeof map);
    return OK;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dimensions, const cuuint64_t *strides, const cuuint32_t *tile,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE)
        report_misuse("interleaved tensor maps are not simulated");
    bool is_float = type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    bool valid = promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && fill <= is_float;
    return CUDA_CALL(valid ? encode_tensor_map(result, type, rank, address, dimensions, strides, tile, steps, swizzle)
                           : INVALID_VALUE);
}
