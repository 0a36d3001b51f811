# Builds the kit's programs for one ARCHITECTURE into OUT, with clang 19, the newest compiler whose own GPU device
# library is packaged. ARCHITECTURE is an NVIDIA target of scripts/ompcc, or gfx9 for both AMD targets.
ROOT = ../..
BENCHES = $(ROOT)/benches
COMMA = ,
IS_NVIDIA = $(filter sm_%,$(ARCHITECTURE))
TARGETS = $(or $(IS_NVIDIA),gfx90a$(COMMA)gfx942)
OMPCC = $(ROOT)/scripts/ompcc
HEADERS = $(wildcard ../support/*.h ../gpu/*.h ../openmp/*.h $(ROOT)/include/*.h)
COMPILE = mkdir -p $(@D) && $(OMPCC) 19 $(TARGETS) $< $@ -I../support -I$(ROOT)/include

# Each of these exits with 0 if it passes, and needs neither arguments nor a simulated driver.
TESTS = alignment classes clause_order globals indirect interop kernels mappers mapping memory_routines \
	nowait pointers random_threads strided task_graphs constructors device_heap large_copies launches running_region \
	several_devices workload \
	context_changes locked_memory

# The same, built as bitcode. The kit's own LLVM compiles them; AMD GPUs would need its linker too.
TESTS += $(if $(filter sm_70 sm_80 sm_90,$(ARCHITECTURE)),jit-constructors jit-kernels)

# Programs of the launch API, one for each kind of image. Their kernels use features of sm_90, so earlier GPUs get none.
IMAGES_sm_90 = sm_90 ptx
IMAGES_sm_100 = ptx
IMAGES_sm_120 = ptx
IMAGES_gfx9 = gfx90a gfx942
IMAGES = $(IMAGES_$(ARCHITECTURE))
LAUNCH_TESTS = adjoint reduction sparse tasks task_errors plans $(if $(IS_NVIDIA),replay)
TESTS += $(foreach image,$(IMAGES),$(LAUNCH_TESTS:%=launch-%-$(image)))
TESTS += $(if $(filter sm_90,$(ARCHITECTURE)),launch-chevrons)
LAUNCH_HEADERS = $(HEADERS) $(wildcard ../launch/*.h ../launch/plans/*.h $(ROOT)/examples-c/launch/*.h)

BENCHMARKS = applications gpu $(if $(IS_NVIDIA),gpu_floor gpu_mechanisms gpu_plans)

vpath %.c ../openmp ../gpu ../launch $(ROOT)/examples-c/launch
vpath %.cpp ../openmp ../gpu

.DELETE_ON_ERROR:
.PHONY: all
# All of OUT is packed, so a test that is no longer listed must be deleted.
all: $(BENCHMARKS:%=$(OUT)/bench/%) $(TESTS:%=$(OUT)/tests/%)
	rm -f $(filter-out $^ $(^:=.twin) $(^:=.image),$(wildcard $(OUT)/tests/*))

$(OUT)/tests/%: %.c $(HEADERS) $(OMPCC)
	$(COMPILE)

$(OUT)/tests/%: %.cpp $(HEADERS) $(OMPCC)
	$(COMPILE)

$(OUT)/tests/jit-%: %.c $(HEADERS) $(OMPCC)
	$(COMPILE) -fopenmp-target-jit

$(OUT)/tests/jit-%: %.cpp $(HEADERS) $(OMPCC)
	$(COMPILE) -fopenmp-target-jit

define LAUNCH_RULE
$$(OUT)/tests/launch-%-$(1): %.c $$(LAUNCH_HEADERS) $$(ROOT)/examples-c/launch/build
	mkdir -p $$(@D) && $$(ROOT)/examples-c/launch/build $(1) $$< $$@ -I../support
endef
$(foreach image,$(IMAGES),$(eval $(call LAUNCH_RULE,$(image))))

$(OUT)/tests/launch-chevrons: ../launch/chevrons.cu ../launch/build-chevrons $(LAUNCH_HEADERS)
	mkdir -p $(@D) && ../launch/build-chevrons 22 $@

$(OUT)/bench/applications: $(wildcard $(BENCHES)/applications/*.[ch]) $(BENCHES)/bench.h $(OMPCC)
	mkdir -p $(@D) && $(OMPCC) 19 $(TARGETS) $(BENCHES)/applications/main.c $@ $(filter-out %/main.c,$(filter %.c,$^))

$(OUT)/bench/gpu: $(BENCHES)/gpu.c $(BENCHES)/bench.h $(OMPCC)
	$(COMPILE)

# The driver compiles PTX for any later GPU, and sm_90's has every instruction that the kernels use.
PTX_VERSION = $(if $(filter sm_70 sm_80,$(ARCHITECTURE)),70,90)
DRIVER_CC = clang-22 -O2 -Wall -Werror -Wno-c23-extensions -DSM_VERSION=$(PTX_VERSION)

$(OUT)/bench/gpu_kernels.ptx: $(BENCHES)/gpu_kernels.c $(BENCHES)/gpu_kernels.h
	mkdir -p $(@D) && $(DRIVER_CC) --target=nvptx64-nvidia-cuda -march=sm_$(PTX_VERSION) --cuda-feature=+ptx78 -S $< -o $@
	$(OFFRAMP_TOOLS)/cuda12/bin/ptxas -arch=$(ARCHITECTURE) $@ -o /dev/null

$(OUT)/bench/gpu_plans: LIBRARIES = $(OFFRAMP_LIBRARY)
$(addprefix $(OUT)/bench/,gpu_floor gpu_mechanisms gpu_plans): $(OUT)/bench/%: $(BENCHES)/%.c \
		$(OUT)/bench/gpu_kernels.ptx $(wildcard $(BENCHES)/*.h $(ROOT)/include/*.h)
	$(DRIVER_CC) -isystem $(OFFRAMP_TOOLS)/cuda12/include --embed-dir=$(@D) $< $(LIBRARIES) -o $@
	$(DRIVER_CC) -shared -fPIC $(BENCHES)/gpu_kernels.c -o $@.twin
