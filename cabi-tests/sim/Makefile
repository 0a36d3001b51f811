# Builds the simulated CUDA and HIP drivers into OUT. See docs/simulated-drivers.md.
OUT ?= ../../target/sim
OFFRAMP_TOOLS ?= $(HOME)/.cache/offramp
CUDA_INCLUDE ?= $(OFFRAMP_TOOLS)/cuda12/include
HIP_INCLUDE ?= /usr/include

FLAGS = -std=gnu11 -D_GNU_SOURCE -O1 -g -Wall -Wextra -Werror -fPIC -shared -pthread -Icore -I../../include \
	-Wl,--version-script=exports.map,-Bsymbolic,-z,defs,-z,now,-z,nodelete,-z,separate-code

# The atomic rename prevents a concurrent test from loading a partially written library.
LINK = mkdir -p $(@D) && $(CC) $(FLAGS) -Wl,-soname,$(@F) $(1) $(filter %.c,$^) -o $@.$$$$ && mv $@.$$$$ $@
CORE = $(wildcard core/*) offramp_sim.h ../../include/offramp.h exports.map Makefile

.PHONY: all
all: $(OUT)/libcuda.so $(OUT)/libamdhip64.so.6

$(OUT)/libcuda.so: | $(OUT)/libcuda.so.1
	ln -sf libcuda.so.1 $@

$(OUT)/libcuda.so.1: $(wildcard cuda/*) $(CORE)
	$(call LINK,-isystem $(CUDA_INCLUDE))

$(OUT)/libamdhip64.so.6: $(wildcard hip/*) $(CORE)
	$(call LINK,-D__HIP_PLATFORM_AMD__ -idirafter $(HIP_INCLUDE))
