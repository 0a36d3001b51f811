//! Adds up the rows of every process. This is also what `--json` writes.

use super::format::{CodeAddress, Counter, Counters, Durations, Label, LaunchSizes, Process, Totals};
use super::read::Profile;
use super::symbols::{Frame, Symbolizer};
use super::waste::{self, Finding};
use offramp_formats::kernel::{format_kernel_name, parse_region_symbol};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub processes: Vec<ProcessSummary<'a>>,
    /// The mean of the processes. `None` for profiles of version 1.
    pub time: Option<TimeSplit>,
    /// The most that one process had mapped or allocated on one device.
    pub peak_device_bytes: u64,
    pub total: Costs,
    /// The most expensive first, as in every list here.
    pub constructs: Vec<Construct>,
    pub findings: Vec<Finding>,
    pub findings_below_threshold: usize,
    pub unchecked_bytes: u64,
}

/// In nanoseconds. The five parts add up to `elapsed`.
#[derive(Clone, Copy, Serialize)]
pub struct TimeSplit {
    pub elapsed: u64,
    pub kernels: u64,
    pub copies: u64,
    pub waiting: u64,
    pub runtime: u64,
    pub host: u64,
    /// An estimate, and not one of the parts.
    pub async_saving: u64,
}

impl TimeSplit {
    fn compute_mean(profiles: &[Profile]) -> Option<Self> {
        let totals: Vec<Totals> = profiles.iter().filter_map(|profile| profile.totals).collect();
        let mean = |get: &dyn Fn(&Totals) -> u64| {
            totals.iter().map(get).fold(0, u64::saturating_add) / totals.len().max(1) as u64
        };
        let parts @ [kernels, copies, waiting, runtime] =
            std::array::from_fn(|index| mean(&|totals| totals.activity_times[index]));
        let (elapsed, async_saving) = (mean(&|totals| totals.elapsed), mean(&|totals| totals.async_saving));
        let host = parts.into_iter().fold(elapsed, u64::saturating_sub);
        (!totals.is_empty()).then_some(Self { elapsed, kernels, copies, waiting, runtime, host, async_saving })
    }
}

#[derive(Serialize)]
pub struct ProcessSummary<'a> {
    #[serde(flatten)]
    pub process: &'a Process,
    pub exited: bool,
    pub time: Option<TimeSplit>,
    pub total: Costs,
}

#[derive(Serialize)]
pub struct Construct {
    #[serde(rename = "place")]
    pub location: String,
    pub construct: String,
    pub function: Option<String>,
    /// The path that the debug information gives for the file in `location`.
    pub source_path: Option<String>,
    pub calls: u64,
    pub durations: Durations,
    /// Of the elapsed time of all processes.
    pub percent: f64,
    pub by_kernel: Vec<Part>,
    pub launches: Vec<Launches>,
    /// Empty unless the directive's function has several callers.
    pub call_sites: Vec<Part>,
    /// Kernels that were running when their process ended.
    pub unfinished_kernels: u64,
    #[serde(flatten)]
    pub costs: Costs,
    pub variables: Vec<Part>,
    /// Why `--async` would stop deferring here, and how many constructs would wait for that reason.
    pub async_blockers: BTreeMap<String, u64>,
}

/// A variable's, kernel's or call site's share of a construct.
#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub durations: Durations,
    #[serde(flatten)]
    pub costs: Costs,
}

/// The launches of one kernel at one size.
#[derive(Serialize)]
pub struct Launches {
    pub kernel: String,
    #[serde(flatten)]
    pub sizes: Option<LaunchSizes>,
    pub durations: Durations,
}

#[derive(Clone, Copy, Serialize)]
pub struct Costs {
    pub kernels: Counter,
    pub to_device: Counter,
    pub from_device: Counter,
    pub allocations: Counter,
}

impl Costs {
    fn from_counters(&Counters { kernels, to_device, from_device, allocations, .. }: &Counters) -> Self {
        Self { kernels, to_device, from_device, allocations }
    }

    pub fn sum_nanoseconds(&self) -> u64 {
        let counters = [self.kernels, self.to_device, self.from_device, self.allocations];
        counters.iter().fold(0, |sum, counter| counter.nanoseconds.saturating_add(sum))
    }
}

type Row = (Label, Counters);

fn sum_rows<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Counters {
    let mut sum = Counters::default();
    rows.into_iter().for_each(|(_, counters)| sum.add(counters));
    sum
}

fn group_rows<'a, K: Ord>(rows: &'a [Row], get_key: impl Fn(&'a Label) -> Option<K>) -> BTreeMap<K, Vec<&'a Row>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for (key, row) in rows.iter().filter_map(|row| Some((get_key(&row.0)?, row))) {
        groups.entry(key).or_default().push(row);
    }
    groups
}

/// Splits `file:line`.
pub fn split_location(location: &str) -> Option<(&str, u32)> {
    let (file, line) = location.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

/// Without debug information a location is an address. If one kernel is launched from there, its name says more, and
/// is the same wherever the compiler has inlined the region.
fn name_locations_by_kernel(profile: &Profile) -> BTreeMap<&String, String> {
    let mut kernels = BTreeMap::<_, BTreeSet<_>>::new();
    for (label, _) in profile.rows.iter().filter(|(label, _)| split_location(&label.location).is_none()) {
        kernels.entry(&label.location).or_default().extend(&label.kernel);
    }
    kernels.retain(|_, kernels| kernels.len() == 1);
    kernels
        .into_iter()
        .filter_map(|(location, kernels)| Some((location, format_kernel_name(kernels.first()?))))
        .collect()
}

fn merge_rows(profiles: &[Profile], symbolizer: &mut Symbolizer) -> Vec<Row> {
    let mut rows = BTreeMap::<Label, Counters>::new();
    for profile in profiles {
        let names = name_locations_by_kernel(profile);
        for (label, mut counters) in profile.rows.iter().map(|(label, counters)| (label, *counters)) {
            let location = names.get(&label.location).unwrap_or(&label.location);
            let caller = label.call_stack.first().and_then(|call| symbolizer.find_frames(call)[0].source.as_ref());
            // The compiler gives a routine no location, and flang no file. The caller's line table has both.
            let location = match (split_location(location), caller) {
                (Some((function, line)), Some((file, _))) if function.ends_with("()") => format!("{file}:{line}"),
                (None, Some((file, line))) if !names.contains_key(&label.location) => format!("{file}:{line}"),
                _ => location.clone(),
            };
            // A process that died might have been about to launch the kernel.
            if !profile.exited {
                counters.awaiting_kernel = Counter::default();
            }

            rows.entry(Label { location, ..label.clone() }).or_default().add(&counters);
        }
    }
    rows.into_iter().collect()
}

impl<'a> Summary<'a> {
    pub fn new(profiles: &'a [Profile], shows_all: bool) -> Self {
        let mut symbolizer = Symbolizer::default();
        let rows = merge_rows(profiles, &mut symbolizer);
        let (time, total) = (TimeSplit::compute_mean(profiles), Costs::from_counters(&sum_rows(&rows)));
        let total_time =
            time.map_or(total.sum_nanoseconds(), |time| time.elapsed.saturating_mul(profiles.len() as u64));

        let (mut constructs, mut findings, mut unchecked_bytes) = (Vec::new(), Vec::new(), 0u64);
        for site in rows.chunk_by(|(a, _), (b, _)| (&a.location, &a.construct) == (&b.location, &b.construct)) {
            for rows in group_rows(site, |label| Some(&label.variable)).into_values() {
                let map_type = rows.iter().filter_map(|(label, _)| label.map_type).reduce(|a, b| a | b);
                let (label, counters) = (Label { map_type, ..rows[0].0.clone() }, sum_rows(rows));
                findings.extend(waste::find_waste(&label, &counters));
                unchecked_bytes = unchecked_bytes.saturating_add(waste::count_unchecked_bytes(&counters));
            }
            constructs.push(Construct::new(site, total_time, &mut symbolizer));
        }
        constructs.retain(|construct| construct.calls > 0 || construct.durations.total > 0);
        constructs.sort_by_key(|construct| Reverse(construct.durations.total));
        findings.sort_by_key(|finding| Reverse((finding.cost.nanoseconds, finding.cost.bytes)));
        let finding_count = findings.len();
        let copied_bytes = total.to_device.bytes.saturating_add(total.from_device.bytes);
        findings.retain(|finding| {
            shows_all || finding.exceeds_threshold(total_time, copied_bytes, total.allocations.bytes)
        });

        let summarize_process = |profile: &'a Profile| ProcessSummary {
            process: &profile.process,
            exited: profile.exited,
            time: TimeSplit::compute_mean(std::slice::from_ref(profile)),
            total: Costs::from_counters(&sum_rows(&profile.rows)),
        };
        Self {
            processes: profiles.iter().map(summarize_process).collect(),
            time,
            peak_device_bytes: profiles
                .iter()
                .filter_map(|profile| Some(profile.totals?.peak_device_bytes))
                .max()
                .unwrap_or(0),
            total,
            constructs,
            findings_below_threshold: finding_count - findings.len(),
            findings,
            unchecked_bytes,
        }
    }
}

/// The sum of the construct's own rows, without those of its variables, kernels and blockers.
fn sum_own_rows<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Counters {
    sum_rows(rows.into_iter().filter(|(label, _)| [&label.variable, &label.kernel, &label.blocker] == [&None; 3]))
}

fn make_parts(groups: BTreeMap<impl ToString, Vec<&Row>>, get_durations: fn(&[&Row]) -> Durations) -> Vec<Part> {
    let mut parts = Vec::new();
    for (name, rows) in groups {
        parts.push(Part {
            name: name.to_string(),
            durations: get_durations(&rows),
            costs: Costs::from_counters(&sum_rows(rows)),
        });
    }
    parts.sort_by_key(|part| Reverse((part.durations.total, part.costs.sum_nanoseconds())));
    parts
}

/// Groups `rows` by the innermost caller in which their call stacks differ.
fn split_call_sites(rows: &[Row], stacks: &BTreeMap<&Vec<CodeAddress>, Vec<Frame>>) -> Vec<Part> {
    let max_depth = stacks.values().map(Vec::len).min().unwrap_or(0);
    let group_at = |depth: usize| group_rows(rows, |label| Some(stacks[&label.call_stack][depth].format_call_site()));
    // Without debug information an inlined function has no frame, and its copies differ in the first one.
    let has_lines = stacks.values().all(|frames| frames.first().is_some_and(|frame| frame.source.is_some()));
    let groups = (usize::from(has_lines)..max_depth).map(group_at).find(|groups| groups.len() > 1);
    make_parts(groups.unwrap_or_default(), |rows| sum_own_rows(rows.iter().copied()).durations)
}

impl Construct {
    fn new(rows: &[Row], total_time: u64, symbolizer: &mut Symbolizer) -> Self {
        let (label, all, own) = (&rows[0].0, sum_rows(rows), sum_own_rows(rows));
        let mut stacks = BTreeMap::<_, Vec<Frame>>::new();
        for call_stack in rows.iter().map(|(label, _)| &label.call_stack) {
            let find_frames = || call_stack.iter().flat_map(|call| symbolizer.find_frames(call).to_vec()).collect();
            stacks.entry(call_stack).or_insert_with(find_frames);
        }
        let innermost = stacks[&label.call_stack].first();
        let region_function =
            || rows.iter().find_map(|(label, _)| Some(parse_region_symbol(label.kernel.as_ref()?)?.0));

        let costs = Costs::from_counters(&all);
        // Version 1 has only the times of the construct's operations.
        let durations = if own.durations.count > 0 {
            own.durations
        } else {
            Durations { total: costs.sum_nanoseconds(), ..own.durations }
        };
        let make_launches = |((symbol, sizes), rows): ((&String, _), _)| Launches {
            kernel: format_kernel_name(symbol),
            sizes,
            durations: sum_rows(rows).durations,
        };
        let launches =
            group_rows(rows, |label| Some((label.kernel.as_ref()?, label.sizes))).into_iter().map(make_launches);
        let mut launches: Vec<Launches> = launches.filter(|launches| launches.durations.count > 0).collect();
        launches.sort_by_key(|launches| Reverse(launches.durations.total));
        let sum_durations = |rows: &[&Row]| sum_rows(rows.iter().copied()).durations;
        let blockers = group_rows(rows, |label| label.blocker.clone());
        Self {
            location: label.location.clone(),
            construct: label.construct.clone(),
            function: label.function.clone().or_else(region_function).or_else(|| innermost?.function.clone()),
            source_path: innermost.and_then(|frame| Some(frame.source.clone()?.0)),
            calls: own.calls,
            durations,
            percent: 100.0 * durations.total as f64 / total_time.max(1) as f64,
            by_kernel: make_parts(group_rows(rows, |label| label.kernel.as_ref()), sum_durations),
            launches,
            call_sites: split_call_sites(rows, &stacks),
            unfinished_kernels: all.kernels_started.saturating_sub(all.kernels.count),
            costs,
            variables: make_parts(group_rows(rows, |label| label.variable.as_ref()), sum_durations),
            async_blockers: blockers.into_iter().map(|(blocker, rows)| (blocker, sum_rows(rows).calls)).collect(),
        }
    }
}
