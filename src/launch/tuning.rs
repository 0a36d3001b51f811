//! Lets a tuning file or a search choose the sizes that a GPU loop's clauses, or a tunable task, leave to the runtime.

use super::LaunchRequest;
use super::geometry::choose_dimensions;
use crate::backend::{LaunchConfig, Limits};
use crate::config;
use crate::device::{ExecutionMode, Kernel, KernelDetails};
use crate::source::SourceLocation;
use offramp_formats::tuning::TunedSizes;
use once_cell::race::OnceBox;

pub type SizePolicy = fn(&Kernel, &TunableLaunch) -> Option<TunedSizes>;

static POLICY: OnceBox<SizePolicy> = OnceBox::new();

pub fn set_size_policy(policy: SizePolicy) {
    POLICY.get_or_init(|| Box::new(policy));
}

#[derive(Clone, Copy)]
pub struct TunableLaunch {
    pub limits: Limits,
    pub request: LaunchRequest,
    pub location: SourceLocation,
    details: KernelDetails,
    /// A task's own blocks and threads, which are its default.
    task_dimensions: Option<[u32; 2]>,
}

impl TunableLaunch {
    /// Neither a clause nor `OMP_NUM_TEAMS` sets the number of teams.
    pub fn can_tune_teams(&self) -> bool {
        self.request.teams[0] == 0 && config::get_config().team_limit.is_none()
    }

    pub fn can_tune_threads(&self) -> bool {
        self.request.threads[0] == 0 && config::get_config().thread_limit.is_none()
    }

    /// The teams and threads that `sizes` results in.
    pub fn compute_dimensions(&self, sizes: TunedSizes) -> [u32; 2] {
        if let Some(dimensions) = self.task_dimensions.filter(|_| sizes == TunedSizes::default()) {
            return dimensions;
        }
        let chosen = choose_dimensions(&self.limits, &self.details, &self.apply_sizes(sizes));
        let default = self.task_dimensions.unwrap_or_default();
        chosen.map_or(default, |(dimensions, _)| [dimensions.grid[0], dimensions.block[0]])
    }

    fn apply_sizes(&self, sizes: TunedSizes) -> LaunchRequest {
        let mut request = self.request;
        if let Some(threads) = sizes.threads.filter(|_| self.can_tune_threads()) {
            request.threads[0] = threads.get().max(self.details.min_threads);
        }
        if let Some(teams) = sizes.teams.filter(|_| self.can_tune_teams()) {
            // No team is left without an iteration.
            let [_, threads] = self.compute_dimensions(TunedSizes { teams: None, ..sizes });
            let iterations_per_team = if self.details.mode == ExecutionMode::Spmd { threads.max(1) } else { 1 };
            request.teams[0] = request.trip_count.div_ceil(iterations_per_team.into()).min(teams.get().into()) as u32;
        }
        request
    }
}

/// `request` with the policy's sizes, or `None` to leave it unchanged.
#[inline]
pub fn tune_request(
    kernel: &Kernel,
    details: &KernelDetails,
    request: &LaunchRequest,
    location: SourceLocation,
) -> Option<LaunchRequest> {
    let policy = POLICY.get()?;
    // The host code of an Xteam reduction has allocated for the default number of teams.
    let is_fixed = matches!(details.mode, ExecutionMode::Bare | ExecutionMode::XteamReduction);
    if is_fixed || request.strict_teams || request.strict_threads || request.cooperative || request.trip_count == 0 {
        return None;
    }
    let launch = TunableLaunch {
        limits: kernel.program.device.properties.limits,
        request: *request,
        location,
        details: *details,
        task_dimensions: None,
    };
    policy(kernel, &launch).map(|sizes| launch.apply_sizes(sizes))
}

/// A tunable task's `config` with the policy's sizes. It is tuned as a loop with an iteration for each of its threads.
pub fn tune_grid(kernel: &Kernel, mut config: LaunchConfig) -> LaunchConfig {
    let (device, dimensions) = (kernel.program.device, &mut config.dimensions);
    let (Some(policy), Some(_), Ok(&details)) = (POLICY.get(), device.get_streams(), kernel.get_details()) else {
        return config;
    };
    let trip_count = u64::from(dimensions.grid[0]) * u64::from(dimensions.block[0]);
    let launch = TunableLaunch {
        limits: device.properties.limits,
        request: LaunchRequest { trip_count, ..LaunchRequest::default() },
        location: SourceLocation::default(),
        details: KernelDetails { mode: ExecutionMode::Spmd, ..details },
        task_dimensions: Some([dimensions.grid[0], dimensions.block[0]]),
    };
    if let Some(sizes) = policy(kernel, &launch) {
        [dimensions.grid[0], dimensions.block[0]] = launch.compute_dimensions(sizes);
    }
    config
}
