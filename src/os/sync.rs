//! Locks for state that a forked child goes on using.
//!
//! `parking_lot` queues waiters in a process-wide table, where a child would find threads that no longer exist. These
//! locks keep no record of waiters. The spin locks guard only short sections; one with a driver call, a
//! module load, file I/O or a wait inside needs a [`BlockingMutex`].

use parking_lot::lock_api;
use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

#[cfg(all(test, feature = "shuttle"))]
pub use shuttle::{sync::atomic, thread_local};
#[cfg(not(all(test, feature = "shuttle")))]
pub use std::{sync::atomic, thread_local};

const SPIN_ROUND_COUNT: u32 = 6;

/// Spins, then yields, then sleeps until `is_done` returns true.
#[inline]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let mut round = 0;
    while !is_done() {
        back_off(round);
        round = round.saturating_add(1);
    }
}

#[cold]
#[inline(never)]
fn back_off(round: u32) {
    #[cfg(all(test, feature = "shuttle"))]
    if round < u32::MAX {
        return shuttle::thread::yield_now();
    }
    match round {
        // Long first pauses let the holder run several sections on a warm cache line.
        0..SPIN_ROUND_COUNT => (0..16 << round.min(3)).for_each(|_| std::hint::spin_loop()),
        SPIN_ROUND_COUNT..40 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(u64::from(round.min(200)))),
    }
}

pub struct RawSpinMutex(atomic::AtomicBool);

// SAFETY: the flag is won by one atomic swap and cleared only by its winner.
unsafe impl lock_api::RawMutex for RawSpinMutex {
    const INIT: Self = Self(atomic::AtomicBool::new(false));
    type Guard = ();

    #[inline]
    fn lock(&self) {
        wait_until(|| self.try_lock().is_some());
    }

    #[inline]
    fn try_lock(&self) -> Option<()> {
        (!self.is_locked() && !self.0.swap(true, SeqCst)).then_some(())
    }

    /// # Safety
    /// The calling context must hold `self`.
    #[inline]
    unsafe fn unlock(&self, (): ()) {
        self.0.store(false, Release);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub type SpinMutex<T> = lock_api::Mutex<RawSpinMutex, T>;

/// A mutex whose waiters sleep in the kernel. It is never poisoned, since a panic aborts.
#[derive(Default)]
pub struct BlockingMutex<T>(std::sync::Mutex<T>);

impl<T> BlockingMutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn try_lock(&self) -> Option<std::sync::MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }

    pub fn lock(&self) -> std::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// For a mutex that guards only short sections. Sleeping on it would cost both threads a system call.
    #[inline]
    pub fn spin_and_lock(&self) -> std::sync::MutexGuard<'_, T> {
        let try_after_pause = |round| {
            back_off(round);
            self.try_lock()
        };
        self.try_lock().or_else(|| (0..2 * SPIN_ROUND_COUNT).find_map(try_after_pause)).unwrap_or_else(|| self.lock())
    }
}

const READER_SLOTS: usize = if cfg!(test) { 2 } else { 32 };
static READER_THREAD_COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

#[inline]
fn get_reader_slot() -> usize {
    thread_local!(static SLOT: Cell<usize> = const { Cell::new(usize::MAX) });
    SLOT.with(|slot| {
        if slot.get() == usize::MAX {
            slot.set(READER_THREAD_COUNT.fetch_add(1, SeqCst) % READER_SLOTS);
        }
        slot.get() % READER_SLOTS
    })
}

/// Builds a large array on the heap, since a device may start on a thread whose whole stack is 16 KiB.
pub fn make_boxed_array<T, const N: usize>(make_element: impl FnMut() -> T) -> Box<[T; N]> {
    std::iter::repeat_with(make_element).take(N).collect::<Box<[T]>>().try_into().ok().expect("N elements")
}

/// Two cache lines, since processors fetch them in pairs.
#[repr(align(128))]
pub struct CachePadded<T>(pub T);

/// A reader-writer lock whose readers each write to a cache line of their own, so that they scale.
pub struct ShardedRwLock<T> {
    writer: RawSpinMutex,
    value: UnsafeCell<T>,
    readers: Box<[CachePadded<atomic::AtomicU32>; READER_SLOTS]>,
}

// SAFETY: the value is reached only through the guards, which give reader-writer exclusion.
unsafe impl<T: Send + Sync> Sync for ShardedRwLock<T> {}

impl<T: Default> Default for ShardedRwLock<T> {
    fn default() -> Self {
        let readers = make_boxed_array(|| CachePadded(atomic::AtomicU32::new(0)));
        Self { writer: lock_api::RawMutex::INIT, value: UnsafeCell::default(), readers }
    }
}

impl<T> ShardedRwLock<T> {
    #[inline]
    pub fn read(&self) -> ReadGuard<'_, T> {
        let slot = &self.readers[get_reader_slot()].0;
        loop {
            // A reader announces itself and then looks for a writer; a writer does the reverse. One sees the other.
            slot.fetch_add(1, SeqCst);
            if !self.writer.0.load(SeqCst) {
                return ReadGuard { lock: self, slot };
            }
            slot.fetch_sub(1, Relaxed);
            wait_until(|| !self.writer.0.load(Acquire));
        }
    }

    #[inline]
    pub fn write(&self) -> WriteGuard<'_, T> {
        lock_api::RawMutex::lock(&self.writer);
        self.wait_for_readers()
    }

    #[inline]
    fn wait_for_readers(&self) -> WriteGuard<'_, T> {
        let in_use = if cfg!(test) { READER_SLOTS } else { READER_THREAD_COUNT.load(SeqCst).min(READER_SLOTS) };
        for slot in &self.readers[..in_use] {
            wait_until(|| slot.0.load(SeqCst) == 0);
        }
        WriteGuard { lock: self }
    }
}

pub struct ReadGuard<'a, T> {
    lock: &'a ShardedRwLock<T>,
    slot: &'a atomic::AtomicU32,
}

impl<'a, T> ReadGuard<'a, T> {
    /// Becomes the writer with nothing changed in between, or unlocks if another writer is ahead.
    #[inline]
    pub fn upgrade(self) -> Option<WriteGuard<'a, T>> {
        let lock = self.lock;
        let won = lock_api::RawMutex::try_lock(&lock.writer);
        drop(self);
        won.map(|()| lock.wait_for_readers())
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: no writer proceeds while this guard's slot is non-zero.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.fetch_sub(1, Release);
    }
}

pub struct WriteGuard<'a, T> {
    lock: &'a ShardedRwLock<T>,
}

impl<T> WriteGuard<'_, T> {
    /// In a forked child: clears the counts of threads that were about to see this writer and back off.
    pub fn forget_readers(&self) {
        self.lock.readers.iter().for_each(|slot| slot.0.store(0, Relaxed));
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: this guard excludes every other.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard excludes every other.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this guard holds the writer flag.
        unsafe { lock_api::RawMutex::unlock(&self.lock.writer, ()) }
    }
}
