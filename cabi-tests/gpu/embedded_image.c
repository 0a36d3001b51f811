// Registers the file IMAGE with the program's entries, as clang's linker wrapper would.
#include "registration.h"

extern const Entry __start_llvm_offload_entries[], __stop_llvm_offload_entries[];

static const _Alignas(8) unsigned char bytes[] = {
#embed IMAGE
};
static const Image image = {bytes, bytes + sizeof bytes, __start_llvm_offload_entries, __stop_llvm_offload_entries};
static const Descriptor descriptor = {1, &image, __start_llvm_offload_entries, __stop_llvm_offload_entries};

__attribute__((constructor(101))) static void register_image(void) { __tgt_register_lib(&descriptor); }
