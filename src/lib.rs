//! offramp: a replacement for LLVM's OpenMP offload runtime, `libomptarget.so`.
//!
//! - **Decode once.** Raw C arguments become typed values at the FFI boundary, and what differs between compilers is one
//!   [`abi::CompilerAbi`] per registered binary.
//! - **Plan, then move.** A construct decides everything under its device's table lock, and copies after releasing it.
//!   In a steady state it makes no heap allocation and no system call of its own.
//! - **Back ends are thin.** Caching, batching, validation and launch geometry are written once, above them.
//! - **Nothing runs at load time**, and the global state is never dropped, since programs offload during exit.
//! - **Error is loud.** An error never becomes a zero return or a host fallback.
//!
//! `docs/architecture.md` lists the layers. Each uses only those below it, which `cabi-tests/tests/layers.rs` enforces.

#[macro_use]
extern crate offramp_base;

mod backend;
mod config;
mod device;
mod error;
mod event;
mod export;
mod launch;
mod mapping;
mod os;
mod runtime;
mod tools;

use offramp_abi as abi;
use offramp_base::{address, source};
use offramp_image as image;

/// Property tests run the same cases every time, and leave no files behind.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x0ff_4a39);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
