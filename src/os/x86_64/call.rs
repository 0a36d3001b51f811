//! Calls a CPU kernel, whose parameter count is known only at run time.

use crate::error::Result;
use smallvec::SmallVec;

const ARGUMENT_REGISTER_COUNT: usize = 6;
pub const MAX_WORDS: usize = ARGUMENT_REGISTER_COUNT + 16384;

/// The System V ABI passes a struct this large on the stack, exactly where that many further words would be.
#[repr(C)]
struct StackArguments<const N: usize>([usize; N]);

/// Calls a kernel that takes each argument as an integer word. The caller pops the stack, so extra words do no harm.
///
/// # Safety
/// `kernel` must be a function that takes `words`.
#[inline]
pub unsafe fn call_with_words(kernel: usize, words: &[usize]) -> Result<()> {
    // SAFETY: `kernel` takes `words`, and each arm has room for them.
    unsafe {
        match words.len().saturating_sub(ARGUMENT_REGISTER_COUNT) {
            0..=4 => call_padded::<4>(kernel, words),
            5..=16 => call_padded::<16>(kernel, words),
            17..=64 => call_padded::<64>(kernel, words),
            65..=1024 => call_padded::<1024>(kernel, words),
            1025..=16384 => call_padded::<16384>(kernel, words),
            _ => bail!("the kernel has {} arguments, and the CPU device's limit is {MAX_WORDS}", words.len()),
        }
    }
    Ok(())
}

/// Not inlined, so that small calls do not reserve the stack of large ones.
///
/// # Safety
/// `kernel` must be a function that takes `words`, of which at most `N` do not fit the registers.
#[inline(never)]
unsafe fn call_padded<const N: usize>(kernel: usize, words: &[usize]) {
    type Kernel<const N: usize> = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, StackArguments<N>);
    let word = |index: usize| words.get(index).copied().unwrap_or(0);
    let stacked = StackArguments::<N>(std::array::from_fn(|index| word(ARGUMENT_REGISTER_COUNT + index)));
    // SAFETY: `kernel` takes the leading arguments, and ignores the padding.
    unsafe {
        std::mem::transmute::<usize, Kernel<N>>(kernel)(word(0), word(1), word(2), word(3), word(4), word(5), stacked)
    }
}

/// # Safety
/// `kernel` must be a function that takes an array of pointers to `words`.
#[inline(never)]
pub unsafe fn call_with_pointer_array(kernel: usize, words: &mut [usize]) {
    let pointers: SmallVec<*mut usize, 64> = words.iter_mut().map(std::ptr::from_mut).collect();
    // SAFETY: `kernel` takes this array.
    unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(*const *mut usize)>(kernel)(pointers.as_ptr()) }
}
