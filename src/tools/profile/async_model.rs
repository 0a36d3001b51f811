//! Estimates what `--async` would save, by replaying a synchronous run's constructs without their waits.

/// One execution of a blocking construct on a GPU, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Execution {
    pub start: u64,
    pub end: u64,
    pub wait_time: u64,
    pub device_time: u64,
    pub is_deferrable: bool,
}

#[derive(Default)]
pub struct AsyncModel {
    /// How far the modelled host is ahead of the real one.
    host_lead: u64,
    /// When the modelled device finishes its queue.
    device_end: u64,
    last_end: u64,
}

impl AsyncModel {
    /// Takes executions in the order in which they ended, and returns the saving so far.
    pub fn add_execution(&mut self, Execution { start, end, wait_time, device_time, is_deferrable }: Execution) -> u64 {
        // Threads whose constructs overlap keep the device busy already.
        if start >= self.last_end {
            self.device_end = self.device_end.max(start - self.host_lead) + device_time;
            let modelled_end = end - self.host_lead;
            let modelled_end = if is_deferrable { modelled_end - wait_time } else { modelled_end.max(self.device_end) };
            self.host_lead = end.saturating_sub(modelled_end);
        }
        self.last_end = self.last_end.max(end);
        self.host_lead.min(self.last_end.saturating_sub(self.device_end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 constructs, each of 2 to enqueue and 8 of waiting, with 5 of host work after each.
    fn estimate_saving(device_time: u64, is_deferrable: bool) -> Option<u64> {
        let mut model = AsyncModel::default();
        let make_execution = |start| Execution { start, end: start + 10, wait_time: 8, device_time, is_deferrable };
        (0..100).map(|index| model.add_execution(make_execution(index * 15))).max()
    }

    #[test]
    fn the_slower_of_host_and_device_limits_the_saving() {
        assert_eq!(estimate_saving(1, true), Some(100 * 8));
        assert_eq!(estimate_saving(8, true), Some(1495 - 100 * 8));
        assert_eq!(estimate_saving(8, false), Some(0));
    }
}
