//! Intercepts the calls with which the program allocates and releases host memory. `new`, `delete`, `allocate` and
//! `deallocate` call them too.

use super::checker::{self, lock_unwatched};
use super::child::is_child_process;
use super::object_file::has_usable_size;
use super::source_lines::capture_backtrace;
use super::{allocations, heap_blocks, host_dry_run, host_index, signals};
use crate::os::imports::{Hook, Rebinder};
use crate::os::loader::find_global_function;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

unsafe extern "C" {
    fn pthread_setcanceltype(cancel_type: c_int, previous_type: *mut c_int) -> c_int;
}

// Other fork handlers may call `free` while this thread holds the tool's locks.
thread_local!(pub static IS_FORKING: Cell<bool> = const { Cell::new(false) });

// SAFETY: the type is that of the routine.
static TARGET_IS_ACCESSIBLE: LazyLock<Option<extern "C" fn(usize, usize, i32) -> i32>> =
    LazyLock::new(|| unsafe { find_global_function(c"omp_target_is_accessible") });

pub fn hook_new_objects() {
    static REBINDER: Rebinder = Rebinder::new();
    if !REBINDER.has_new_objects() {
        return;
    }
    // These take the loader's lock, which a hook and the rebinding must not do.
    has_usable_size();
    LazyLock::force(&TARGET_IS_ACCESSIBLE);
    let find_hook = |name: &[u8]| {
        let hook = match name {
            b"malloc" => hook_malloc as *const (),
            b"calloc" => hook_calloc as _,
            b"aligned_alloc" => hook_aligned_alloc as _,
            b"posix_memalign" => hook_posix_memalign as _,
            b"free" => hook_free as _,
            b"realloc" => hook_realloc as _,
            b"fopen" | b"fopen64" => hook_fopen as _,
            b"munmap" => hook_munmap as _,
            b"pthread_setcanceltype" => hook_set_cancel_type as _,
            b"omp_target_is_accessible" if TARGET_IS_ACCESSIBLE.is_some() => hook_is_accessible as _,
            _ => return None,
        };
        Some(Hook { original: None, replacement: hook as usize })
    };
    // SAFETY: each hook has the signature and the effect of the function that it replaces.
    unsafe { REBINDER.rebind_new_objects(find_hook) };
}

/// Output code runs seldom, so the dry run after a frequent construct is unlikely to reach it. But it usually begins by
/// opening a file or allocating a buffer, and the stack depth tells its call from others.
#[inline(never)]
fn sample_rare_code_path() {
    thread_local!(static CALL_COUNTS: [Cell<u16>; 251] = const { [const { Cell::new(0) }; _] });
    if is_child_process() || IS_FORKING.get() || !checker::is_between_constructs() {
        return;
    }
    // SAFETY: `errno` belongs to this thread.
    let errno = unsafe { *libc::__errno_location() };
    let stack_depth = &raw const errno as usize;
    let call_count = CALL_COUNTS.with(|counts| {
        let count = &counts[stack_depth / 16 % counts.len()];
        count.update(|count| count.saturating_add(1));
        count.get()
    });
    if call_count.is_power_of_two() {
        checker::run_host_dry_run(stack_depth);
        // SAFETY: `errno` belongs to this thread.
        unsafe { *libc::__errno_location() = errno };
    }
}

/// # Safety
/// `path` and `mode` must be C strings.
unsafe extern "C" fn hook_fopen(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: `path` and `mode` are C strings.
    let file = unsafe { libc::fopen(path, mode) };
    sample_rare_code_path();
    file
}

fn record_block(block: *mut c_void, size: usize) -> *mut c_void {
    const MIN_BUFFER_SIZE: usize = 16 << 10;
    heap_blocks::insert_block(block as usize, size);
    if size >= MIN_BUFFER_SIZE {
        sample_rare_code_path();
    }
    block
}

extern "C" fn hook_malloc(size: usize) -> *mut c_void {
    // SAFETY: `malloc` accepts any size.
    record_block(unsafe { libc::malloc(size) }, size)
}

extern "C" fn hook_calloc(count: usize, element_size: usize) -> *mut c_void {
    // SAFETY: `calloc` accepts any sizes.
    record_block(unsafe { libc::calloc(count, element_size) }, count.wrapping_mul(element_size))
}

extern "C" fn hook_aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    // SAFETY: `aligned_alloc` validates its arguments.
    record_block(unsafe { libc::aligned_alloc(alignment, size) }, size)
}

/// # Safety
/// `block` must be writable.
unsafe extern "C" fn hook_posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: `block` is writable, and is set if the call succeeds.
    unsafe {
        let status = libc::posix_memalign(block, alignment, size);
        if status == 0 {
            record_block(*block, size);
        }
        status
    }
}

/// # Safety
/// `block` must be null or a live heap block.
unsafe extern "C" fn hook_free(block: *mut c_void) {
    // SAFETY: `block` is null or a live heap block.
    unsafe {
        release_block(block, "free or delete");
        libc::free(block);
    }
}

/// # Safety
/// `block` must be null or a live heap block.
unsafe extern "C" fn hook_realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `block` is null or a live heap block.
    unsafe {
        release_block(block, "realloc");
        record_block(libc::realloc(block, size), size)
    }
}

/// # Safety
/// Nothing may use the `size` bytes at `start` afterwards.
unsafe extern "C" fn hook_munmap(start: *mut c_void, size: usize) -> i32 {
    release_range(start as usize..(start as usize).saturating_add(size), "munmap");
    // SAFETY: the `size` bytes at `start` are unused from now on.
    unsafe { libc::munmap(start, size) }
}

/// libomp calls it as each worker thread starts. The worker needs a second stack to report a stack overflow.
///
/// # Safety
/// `previous_type` must be null or writable.
unsafe extern "C" fn hook_set_cancel_type(cancel_type: c_int, previous_type: *mut c_int) -> c_int {
    signals::install_alternate_stack();
    // SAFETY: `previous_type` is null or writable.
    unsafe { pthread_setcanceltype(cancel_type, previous_type) }
}

/// Kernels may use host memory for which this routine returned true.
extern "C" fn hook_is_accessible(start: usize, size: usize, device: i32) -> i32 {
    let result = TARGET_IS_ACCESSIBLE.expect("the hook is installed only if the routine exists")(start, size, device);
    if result != 0 && !is_child_process() {
        lock_unwatched().state.allowed_host_memory.insert_range(start..start.saturating_add(size.max(1)));
    }
    result
}

/// # Safety
/// `block` must be null or a live heap block.
unsafe fn release_block(block: *mut c_void, function: &'static str) {
    if !block.is_null() {
        heap_blocks::remove_block(block as usize);
        // SAFETY: `block` is a live heap block.
        let size = if has_usable_size() { unsafe { libc::malloc_usable_size(block) } } else { 1 };
        release_range(block as usize..(block as usize).saturating_add(size), function);
    }
}

fn release_range(host: Range<usize>, function: &'static str) {
    if is_child_process() {
        return host_dry_run::release_host_range(host);
    }
    let keys = if IS_FORKING.get() { Vec::new() } else { host_index::find_mappings_in(host.clone()) };
    if !keys.is_empty() {
        let (frames, state) = (capture_backtrace(), &mut lock_unwatched().state);
        state.hazards.remove_if(|hazard| host.contains(&hazard.host.start));
        keys.into_iter().for_each(|key| allocations::release_host_memory(state, key, function, &frames));
    }
}
