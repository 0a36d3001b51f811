//! How many teams and threads a GPU kernel gets. The choices are LLVM's, to which programs have been tuned.

use super::{LaunchRequest, SharedFallback};
use crate::backend::{LaunchDimensions, Limits};
use crate::config;
use crate::device::{ExecutionMode, KernelDetails};
use crate::error::Result;

/// The dimensions, and the fallback in force if the dynamic shared memory does not fit.
#[inline(never)]
pub fn choose_dimensions(
    limits: &Limits,
    kernel: &KernelDetails,
    request: &LaunchRequest,
) -> Result<(LaunchDimensions, Option<SharedFallback>)> {
    let config = config::get_config();
    let mut shared_bytes = request.shared_bytes.max(config.shared_memory_size);
    let available_bytes = limits.shared_bytes.saturating_sub(kernel.function.static_shared_bytes);
    let fallback = (shared_bytes > available_bytes).then_some(request.shared_fallback);
    match fallback {
        None => {}
        Some(SharedFallback::Fail) => {
            bail!("it needs {shared_bytes} bytes of dynamic shared memory, and the limit is {available_bytes}")
        }
        Some(_) => shared_bytes = 0,
    }

    let thread_limit = limits.max_threads.min(kernel.function.max_threads);
    let is_bare = kernel.mode == ExecutionMode::Bare;
    let exact_block = match kernel.mode {
        ExecutionMode::XteamReduction => Some([kernel.max_threads, 1, 1]),
        _ => (is_bare || request.strict_threads).then(|| request.threads.map(|size| size.max(1))),
    };
    let exact_threads = exact_block.map(|block| block.into_iter().fold(1, u32::saturating_mul));
    if let Some(block) = exact_block.filter(|_| exact_threads > Some(thread_limit)) {
        bail!("its block of {block:?} threads exceeds the limit of {thread_limit}");
    }

    let unless_zero = |value: u32| Some(value).filter(|&value| value > 0);
    let max_threads =
        [unless_zero(kernel.max_threads), config.thread_limit].into_iter().flatten().fold(thread_limit, u32::min);
    let mut threads = match request.threads[0] {
        0 => limits.default_threads.max(kernel.min_threads),
        requested if kernel.mode == ExecutionMode::Generic => requested.saturating_add(kernel.warp_size),
        requested => requested,
    }
    .min(max_threads)
    .max(1);
    threads = exact_threads.unwrap_or(threads);
    let make_dimensions =
        |grid, threads| LaunchDimensions { grid, block: exact_block.unwrap_or([threads, 1, 1]), shared_bytes };
    if is_bare || request.strict_teams && kernel.mode != ExecutionMode::XteamReduction {
        return Ok((make_dimensions(request.teams.map(|size| size.max(1)), threads), fallback));
    }

    let trip_count = request.trip_count;
    let default_teams = u64::from(limits.default_teams);
    let teams = match (request.teams[0], kernel.mode) {
        // The host code has a slot for each compute unit or each requested team, and one block adds the slots up.
        (requested, ExecutionMode::XteamReduction) => {
            let bounds = [limits.multiprocessors.into(), requested.into(), trip_count.div_ceil(threads.into())];
            bounds.into_iter().filter(|&bound| bound > 0).fold(threads.into(), u64::min)
        }
        (_, ExecutionMode::SpmdNoLoop) if trip_count > 0 => trip_count.div_ceil(threads.into()),
        (requested @ 1.., _) => requested.into(),
        _ if trip_count == 0 => default_teams,
        (_, mode) => {
            if mode == ExecutionMode::Spmd
                && request.threads[0] == 0
                && exact_block.is_none()
                && trip_count < default_teams * u64::from(threads)
            {
                // A short loop gets narrower teams, so that it still spreads over the device.
                threads = threads
                    .min((trip_count.div_ceil(default_teams).next_power_of_two() as u32).max(config.min_threads));
            }
            let needed_teams =
                if mode == ExecutionMode::Spmd { trip_count.div_ceil(threads.into()) } else { trip_count };
            if config.reuse_blocks { needed_teams.min(default_teams) } else { needed_teams }
        }
    };
    let max_teams = u64::from(limits.max_teams).min(limits.max_grid_threads / u64::from(threads));
    let teams = match kernel.mode {
        ExecutionMode::SpmdNoLoop if teams > max_teams => {
            bail!("its loop of {trip_count} iterations needs {teams} teams, and the limit is {max_teams}")
        }
        ExecutionMode::SpmdNoLoop => teams,
        // `OMP_NUM_TEAMS` gives way to a `num_teams` clause.
        _ if request.teams[0] > 0 => teams.min(max_teams),
        _ => teams.min(max_teams).min(config.team_limit.map_or(u64::MAX, u64::from)),
    };
    Ok((make_dimensions([teams.max(1) as u32, 1, 1], threads), fallback))
}
