//! Detects valgrind and the sanitizers, and tells ThreadSanitizer of synchronization that it cannot see.

use super::imports;
use super::loader::{find_global_function, find_in_objects};
use once_cell::race::OnceBox;
use std::ffi::CStr;

type Annotation = unsafe extern "C" fn(*const u8);
/// Fits any function of at most three integer arguments.
type LibcFunction = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// `__tsan_acquire` and `__tsan_release`.
static THREAD_SANITIZER: OnceBox<[Annotation; 2]> = OnceBox::new();
static INTERCEPTORS: OnceBox<Vec<Option<LibcFunction>>> = OnceBox::new();
/// The calls through which ThreadSanitizer sees this library's accesses to its own memory and descriptors.
const INTERCEPTED_CALLS: [(&CStr, LibcFunction); 13] = [
    (c"malloc", call_in_order::<0>),
    (c"calloc", call_in_order::<1>),
    (c"realloc", call_in_order::<2>),
    (c"posix_memalign", call_in_order::<3>),
    (c"free", call_in_order::<4>),
    (c"memcpy", call_in_order::<5>),
    (c"memmove", call_in_order::<6>),
    (c"memset", call_in_order::<7>),
    (c"memcmp", call_in_order::<8>),
    (c"bcmp", call_in_order::<9>),
    (c"strlen", call_in_order::<10>),
    (c"write", call_in_order::<11>),
    (c"close", call_in_order::<12>),
];

/// Returns whether ThreadSanitizer is in the process, and if so enables [`order_with_other_threads`].
pub fn connect_thread_sanitizer() -> bool {
    // SAFETY: both functions take an address.
    match [c"__tsan_acquire", c"__tsan_release"].map(|name| unsafe { find_global_function(name) }) {
        [Some(acquire), Some(release)] => _ = THREAD_SANITIZER.set(Box::new([acquire, release])),
        _ => return false,
    }
    // SAFETY: each function has at most three integer arguments, and is replaced by one that forwards them.
    unsafe {
        let interceptors =
            INTERCEPTORS.get_or_init(|| Box::new(INTERCEPTED_CALLS.map(|(name, _)| find_global_function(name)).into()));
        imports::rebind_object(&raw const INTERCEPTORS as usize, |name| {
            let index = INTERCEPTED_CALLS.iter().position(|call| call.0.to_bytes() == name)?;
            interceptors[index].map(|_| INTERCEPTED_CALLS[index].1 as usize)
        });
    }
    order_with_other_threads();
    true
}

/// Whatever lock or atomic orders two of this library's calls, ThreadSanitizer then sees them in that order.
///
/// # Safety
/// `first`, `second` and `third` must be valid for the function `INTERCEPTED_CALLS[INDEX]`.
unsafe extern "C" fn call_in_order<const INDEX: usize>(first: usize, second: usize, third: usize) -> usize {
    let interceptor = INTERCEPTORS.get().and_then(|interceptors| interceptors[INDEX]).expect("found before rebinding");
    order_with_other_threads();
    // SAFETY: the arguments are the caller's.
    let result = unsafe { interceptor(first, second, third) };
    order_with_other_threads();
    result
}

/// For ThreadSanitizer, this call happens after every earlier one on any thread. Our locks are not instrumented.
#[inline]
pub fn order_with_other_threads() {
    static TOKEN: u8 = 0;
    for annotate in THREAD_SANITIZER.get().into_iter().flatten() {
        // SAFETY: the address is only a key.
        unsafe { annotate(&TOKEN) };
    }
}

/// Whether a tool checks accesses against the bounds of `malloc` blocks.
pub fn has_heap_checker() -> bool {
    let is_memcheck = |path: &CStr| path.to_string_lossy().contains("/vgpreload_memcheck-");
    // SAFETY: the function is not called.
    let has_function = |name| unsafe { find_global_function::<usize>(name) }.is_some();
    has_function(c"__sanitizer_get_allocated_size")
        || find_in_objects(|object| is_memcheck(object.path).then_some(())).is_some()
}
