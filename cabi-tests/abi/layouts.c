// The size, alignment and every offset of each struct in omptarget.h, as C and C++ see them.
#include <assert.h>
#include <omp.h>
#include <omptarget.h>
#include <stdalign.h>

#define ASSERT_LAYOUT(type, size, align) static_assert(sizeof(type) == size && alignof(type) == align, #type)
#define ASSERT_OFFSET(type, field, offset) static_assert(offsetof(type, field) == offset, #type "." #field)

ASSERT_LAYOUT(__tgt_offload_entry, 56, 8);
ASSERT_OFFSET(__tgt_offload_entry, reserved, 0);
ASSERT_OFFSET(__tgt_offload_entry, version, 8);
ASSERT_OFFSET(__tgt_offload_entry, kind, 10);
ASSERT_OFFSET(__tgt_offload_entry, flags, 12);
ASSERT_OFFSET(__tgt_offload_entry, address, 16);
ASSERT_OFFSET(__tgt_offload_entry, name, 24);
ASSERT_OFFSET(__tgt_offload_entry, size, 32);
ASSERT_OFFSET(__tgt_offload_entry, data, 40);
ASSERT_OFFSET(__tgt_offload_entry, aux_address, 48);

ASSERT_LAYOUT(__tgt_short_offload_entry, 32, 8);
ASSERT_OFFSET(__tgt_short_offload_entry, address, 0);
ASSERT_OFFSET(__tgt_short_offload_entry, name, 8);
ASSERT_OFFSET(__tgt_short_offload_entry, size, 16);
ASSERT_OFFSET(__tgt_short_offload_entry, flags, 24);
ASSERT_OFFSET(__tgt_short_offload_entry, data, 28);

ASSERT_LAYOUT(__tgt_device_image, 32, 8);
ASSERT_OFFSET(__tgt_device_image, image_start, 0);
ASSERT_OFFSET(__tgt_device_image, image_end, 8);
ASSERT_OFFSET(__tgt_device_image, entries_begin, 16);
ASSERT_OFFSET(__tgt_device_image, entries_end, 24);

ASSERT_LAYOUT(__tgt_bin_desc, 32, 8);
ASSERT_OFFSET(__tgt_bin_desc, num_device_images, 0);
ASSERT_OFFSET(__tgt_bin_desc, device_images, 8);
ASSERT_OFFSET(__tgt_bin_desc, host_entries_begin, 16);
ASSERT_OFFSET(__tgt_bin_desc, host_entries_end, 24);

ASSERT_LAYOUT(__tgt_target_table, 16, 8);
ASSERT_OFFSET(__tgt_target_table, entries_begin, 0);
ASSERT_OFFSET(__tgt_target_table, entries_end, 8);

ASSERT_LAYOUT(__tgt_device_binary, 8, 8);
ASSERT_OFFSET(__tgt_device_binary, handle, 0);

ASSERT_LAYOUT(__tgt_target_non_contig, 24, 8);
ASSERT_OFFSET(__tgt_target_non_contig, offset, 0);
ASSERT_OFFSET(__tgt_target_non_contig, count, 8);
ASSERT_OFFSET(__tgt_target_non_contig, stride, 16);

ASSERT_LAYOUT(ident_t, 24, 8);
ASSERT_OFFSET(ident_t, reserved_1, 0);
ASSERT_OFFSET(ident_t, flags, 4);
ASSERT_OFFSET(ident_t, reserved_2, 8);
ASSERT_OFFSET(ident_t, reserved_3, 12);
ASSERT_OFFSET(ident_t, source, 16);

ASSERT_LAYOUT(KernelArgsTy, 104, 8);
ASSERT_OFFSET(KernelArgsTy, version, 0);
ASSERT_OFFSET(KernelArgsTy, num_args, 4);
ASSERT_OFFSET(KernelArgsTy, base_pointers, 8);
ASSERT_OFFSET(KernelArgsTy, pointers, 16);
ASSERT_OFFSET(KernelArgsTy, sizes, 24);
ASSERT_OFFSET(KernelArgsTy, types, 32);
ASSERT_OFFSET(KernelArgsTy, names, 40);
ASSERT_OFFSET(KernelArgsTy, mappers, 48);
ASSERT_OFFSET(KernelArgsTy, trip_count, 56);
ASSERT_OFFSET(KernelArgsTy, flags, 64);
ASSERT_OFFSET(KernelArgsTy, num_teams, 72);
ASSERT_OFFSET(KernelArgsTy, thread_limit, 84);
ASSERT_OFFSET(KernelArgsTy, dynamic_shared_bytes, 96);

ASSERT_LAYOUT(KernelLaunchParamsTy, 16, 8);
ASSERT_OFFSET(KernelLaunchParamsTy, num_args, 0);
ASSERT_OFFSET(KernelLaunchParamsTy, args, 8);

ASSERT_LAYOUT(KernelEnvironmentTy, 48, 8);
ASSERT_OFFSET(KernelEnvironmentTy, use_generic_state_machine, 0);
ASSERT_OFFSET(KernelEnvironmentTy, may_use_nested_parallelism, 1);
ASSERT_OFFSET(KernelEnvironmentTy, mode, 2);
ASSERT_OFFSET(KernelEnvironmentTy, min_threads, 4);
ASSERT_OFFSET(KernelEnvironmentTy, max_threads, 8);
ASSERT_OFFSET(KernelEnvironmentTy, min_teams, 12);
ASSERT_OFFSET(KernelEnvironmentTy, max_teams, 16);
ASSERT_OFFSET(KernelEnvironmentTy, reduction_data_size, 20);
ASSERT_OFFSET(KernelEnvironmentTy, reduction_buffer_length, 24);
ASSERT_OFFSET(KernelEnvironmentTy, ident, 32);
ASSERT_OFFSET(KernelEnvironmentTy, dynamic_environment, 40);

ASSERT_LAYOUT(KernelLaunchEnvironmentTy, 16, 8);
ASSERT_OFFSET(KernelLaunchEnvironmentTy, reduction_count, 0);
ASSERT_OFFSET(KernelLaunchEnvironmentTy, reduction_iteration_count, 4);
ASSERT_OFFSET(KernelLaunchEnvironmentTy, reduction_buffer, 8);

ASSERT_LAYOUT(KernelLaunchEnvironment23Ty, 32, 8);
ASSERT_OFFSET(KernelLaunchEnvironment23Ty, reduction_buffer, 0);
ASSERT_OFFSET(KernelLaunchEnvironment23Ty, shared_fallback, 8);
ASSERT_OFFSET(KernelLaunchEnvironment23Ty, reduction_teams_done, 16);
ASSERT_OFFSET(KernelLaunchEnvironment23Ty, dynamic_shared_bytes, 20);
ASSERT_OFFSET(KernelLaunchEnvironment23Ty, shared_fallback_used, 24);

ASSERT_LAYOUT(DeviceEnvironmentTy, 48, 8);
ASSERT_OFFSET(DeviceEnvironmentTy, debug_kind, 0);
ASSERT_OFFSET(DeviceEnvironmentTy, num_devices, 4);
ASSERT_OFFSET(DeviceEnvironmentTy, device_num, 8);
ASSERT_OFFSET(DeviceEnvironmentTy, dynamic_shared_bytes, 12);
ASSERT_OFFSET(DeviceEnvironmentTy, clock_frequency, 16);
ASSERT_OFFSET(DeviceEnvironmentTy, indirect_call_table, 24);
ASSERT_OFFSET(DeviceEnvironmentTy, indirect_call_table_size, 32);
ASSERT_OFFSET(DeviceEnvironmentTy, hardware_parallelism, 40);

ASSERT_LAYOUT(__tgt_device_info, 24, 8);
ASSERT_OFFSET(__tgt_device_info, context, 0);
ASSERT_OFFSET(__tgt_device_info, device, 8);
ASSERT_OFFSET(__tgt_device_info, platform, 16);

ASSERT_LAYOUT(__tgt_async_block, 16, 8);
ASSERT_OFFSET(__tgt_async_block, address, 0);
ASSERT_OFFSET(__tgt_async_block, lease, 8);

ASSERT_LAYOUT(__tgt_async_info, 72, 8);
ASSERT_OFFSET(__tgt_async_info, queue, 0);
ASSERT_OFFSET(__tgt_async_info, blocks, 8);
ASSERT_OFFSET(__tgt_async_info, launch_environment, 40);

ASSERT_LAYOUT(kmp_depend_info_t, 24, 8);
ASSERT_OFFSET(kmp_depend_info_t, address, 0);
ASSERT_OFFSET(kmp_depend_info_t, len, 8);
ASSERT_OFFSET(kmp_depend_info_t, flags, 16);

ASSERT_LAYOUT(dep_pack_t, 32, 8);
ASSERT_OFFSET(dep_pack_t, count, 0);
ASSERT_OFFSET(dep_pack_t, list, 8);
ASSERT_OFFSET(dep_pack_t, noalias_count, 16);
ASSERT_OFFSET(dep_pack_t, noalias_list, 24);

ASSERT_LAYOUT(interop_ctx_t, 12, 4);
ASSERT_OFFSET(interop_ctx_t, version, 0);
ASSERT_OFFSET(interop_ctx_t, flags, 4);
ASSERT_OFFSET(interop_ctx_t, gtid, 8);
