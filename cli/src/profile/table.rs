//! The report as text.

use super::format::{Counter, Durations};
use super::summary::{Construct, Costs, Launches, ProcessSummary, Summary, TimeSplit, split_location};
use super::waste::Finding;
use crate::text::{self, format_bytes, format_count, format_time};

const MAX_CONSTRUCTS: usize = 20;
const MAX_PARTS: usize = 6;
const MAX_DIRECTIVES_WITH_FINDINGS: usize = 10;
const MAX_PROCESSES: usize = 16;
const MAX_FUNCTION_WIDTH: usize = 48;
const ADVICE_WIDTH: usize = 104;

type Rows = Vec<Vec<String>>;

struct Report<'a> {
    summary: &'a Summary<'a>,
    shows_all: bool,
}

pub fn render_report(summary: &Summary, shows_all: bool) -> String {
    if summary.constructs.is_empty() {
        return "offramp: nothing was offloaded; `offramp info PROGRAM` tells whether a device can run it\n".into();
    }
    let report = Report { summary, shows_all };
    let notes = list_notes(summary).into_iter().map(|note| note + "\n").collect();
    let title = format!("offramp profile of {}\n", describe_processes(summary));
    let sections = [
        title,
        report.render_time(),
        report.render_constructs(),
        report.render_data(),
        report.render_findings(),
        notes,
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn describe_processes(summary: &Summary) -> String {
    match &summary.processes[..] {
        [process] => format_process(process),
        processes => format!("{} processes", processes.len()),
    }
}

fn format_process(ProcessSummary { process, .. }: &ProcessSummary) -> String {
    match process.rank {
        Some(rank) => format!("{} [rank {rank}]", process.program),
        None => process.program.clone(),
    }
}

/// Omits the directories, unless two files have the same name.
pub fn shorten_location<'a>(location: &'a str, summary: &Summary) -> &'a str {
    let Some((directory, short)) = location.rsplit_once('/') else { return location };
    let get_file = |short: &'_ str| split_location(short).map_or(short, |(file, _)| file).to_owned();
    let mut others = summary.constructs.iter().filter_map(|construct| construct.location.rsplit_once('/'));
    if others.any(|other| other.0 != directory && get_file(other.1) == get_file(short)) { location } else { short }
}

fn format_directive(construct: &Construct, summary: &Summary) -> String {
    format!("{} {}", shorten_location(&construct.location, summary), construct.construct)
}

pub fn format_launches(launches: &Launches) -> String {
    let Some(sizes) = launches.sizes else { return "other sizes".into() };
    let format_count = |sizes: [u32; 3], noun| {
        format!("{} {noun}{}", text::format_sizes(sizes), if sizes == [1; 3] { "" } else { "s" })
    };
    format!("{} × {}", format_count(sizes.grid, "team"), format_count(sizes.block, "thread"))
}

fn format_percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn make_time_row(name: String, calls: u64, percent: Option<f64>, durations: Durations) -> Vec<String> {
    let Durations { count, total, min, max } = durations;
    let statistics =
        [min, total / count.max(1), max].map(|time| if count == 0 { String::new() } else { format_time(time) });
    let percent = percent.map(|percent| format!("{percent:.1}%")).unwrap_or_default();
    [name, calls.to_string(), format_time(total), percent].into_iter().chain(statistics).collect()
}

fn make_data_row(name: String, &Costs { to_device, from_device, allocations, .. }: &Costs) -> Vec<String> {
    let format_copies = |copies: Counter| match copies.count {
        0 => Default::default(),
        _ => [format_bytes(copies.bytes), format_time(copies.nanoseconds)],
    };
    let allocations = if allocations.count == 0 { String::new() } else { allocations.count.to_string() };
    [name].into_iter().chain(format_copies(to_device)).chain(format_copies(from_device)).chain([allocations]).collect()
}

fn moves_data(costs: &Costs) -> bool {
    [costs.to_device, costs.from_device, costs.allocations].iter().any(|counter| counter.count > 0)
}

impl Report<'_> {
    /// The rows of at most `limit` items, and one that counts the rest.
    fn limit_rows<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        limit: usize,
        indent: &str,
        make_rows: impl Fn(T) -> Rows,
    ) -> Rows {
        let mut items = items.into_iter();
        let mut rows: Rows =
            items.by_ref().take(if self.shows_all { usize::MAX } else { limit }).flat_map(make_rows).collect();
        let omitted_count = items.count();
        rows.extend((omitted_count > 0).then(|| vec![format!("and {omitted_count} more (--all)")]));
        rows.iter_mut().for_each(|row| row[0].insert_str(0, indent));
        rows
    }

    fn render_time(&self) -> String {
        let Some(time) = self.summary.time else { return String::new() };
        let list_times =
            |time: TimeSplit| [time.elapsed, time.kernels, time.copies, time.waiting, time.runtime, time.host];
        let make_row = |name: String, cells: [String; 6]| [name].into_iter().chain(cells).collect::<Vec<_>>();
        let has_several = self.summary.processes.len() > 1;
        let mut rows = vec![
            make_row(String::new(), ["elapsed", "kernels", "copies", "waiting", "runtime", "host"].map(String::from)),
            make_row(if has_several { "mean" } else { "time" }.into(), list_times(time).map(format_time)),
            make_row(String::new(), list_times(time).map(|part| format_percent(part, time.elapsed))),
        ];
        rows.extend(self.limit_rows(
            self.summary.processes.iter().filter(|_| has_several),
            MAX_PROCESSES,
            "  ",
            |process| {
                Vec::from_iter(
                    process.time.map(|time| make_row(format_process(process), list_times(time).map(format_time))),
                )
            },
        ));
        text::format_table(&rows, 1)
            + &format!("Peak device memory: {}\n", format_bytes(self.summary.peak_device_bytes))
    }

    fn render_constructs(&self) -> String {
        let mut rows = vec![["", "calls", "time", "", "min", "mean", "max"].map(String::from).into()];
        rows.extend(self.limit_rows(&self.summary.constructs, MAX_CONSTRUCTS, "", |construct| {
            let name = format_directive(construct, self.summary);
            let mut rows = vec![make_time_row(name, construct.calls, Some(construct.percent), construct.durations)];
            let function = construct.function.as_deref().unwrap_or_default();
            rows[0].push(if self.shows_all {
                function.into()
            } else {
                text::truncate_text(function, MAX_FUNCTION_WIDTH)
            });
            rows.extend(self.limit_rows(&construct.launches, MAX_PARTS, "  ", |launches| {
                // A list of the launch API's tasks runs several kernels from one location.
                let kernel = if construct.by_kernel.len() > 1 { &launches.kernel } else { "kernel" };
                let name = format!("{kernel}, {}", format_launches(launches));
                vec![make_time_row(name, launches.durations.count, None, launches.durations)]
            }));
            rows.extend(self.limit_rows(&construct.call_sites, MAX_PARTS, "  ", |site| {
                vec![make_time_row(format_caller(&site.name), site.durations.count, None, site.durations)]
            }));
            rows
        }));
        rows[0].push("function".into());
        text::format_aligned_table(&rows, |column| column == 0 || column == 7)
    }

    fn render_data(&self) -> String {
        let mut constructs: Vec<_> =
            self.summary.constructs.iter().filter(|construct| moves_data(&construct.costs)).collect();
        if constructs.is_empty() {
            return String::new();
        }
        constructs.sort_by_key(|construct| {
            std::cmp::Reverse(construct.costs.sum_nanoseconds() - construct.costs.kernels.nanoseconds)
        });
        let mut rows = vec![["", "to device", "time", "from device", "time", "allocations"].map(String::from).into()];
        rows.extend(self.limit_rows(constructs, MAX_CONSTRUCTS, "", |construct| {
            let mut rows = vec![make_data_row(format_directive(construct, self.summary), &construct.costs)];
            rows.extend(self.limit_rows(&construct.variables, MAX_PARTS, "  ", |part| {
                vec![make_data_row(part.name.clone(), &part.costs)]
            }));
            let sites = construct.call_sites.iter().filter(|site| moves_data(&site.costs));
            rows.extend(self.limit_rows(sites, MAX_PARTS, "  ", |site| {
                vec![make_data_row(format_caller(&site.name), &site.costs)]
            }));
            rows
        }));
        rows.push(make_data_row("total".into(), &self.summary.total));
        let processes = self.summary.processes.iter().filter(|_| self.summary.processes.len() > 1);
        rows.extend(self.limit_rows(processes, MAX_PROCESSES, "  ", |process| {
            vec![make_data_row(format_process(process), &process.total)]
        }));
        text::format_table(&rows, 1)
    }

    fn render_findings(&self) -> String {
        let mut directives: Vec<Vec<&Finding>> = Vec::new();
        for finding in &self.summary.findings {
            match directives
                .iter_mut()
                .find(|group| (&group[0].location, &group[0].construct) == (&finding.location, &finding.construct))
            {
                Some(group) => group.push(finding),
                None => directives.push(vec![finding]),
            }
        }
        directives.sort_by_key(|group| {
            std::cmp::Reverse(group.iter().map(|finding| finding.cost.nanoseconds).fold(0, u64::saturating_add))
        });
        let heading = if directives.is_empty() { "No waste found.\n" } else { "Waste, most expensive first:\n" };
        let rows = self.limit_rows(directives, MAX_DIRECTIVES_WITH_FINDINGS, "  ", |mut findings| {
            let mut rows = vec![vec![format!(
                "{} {}",
                shorten_location(&findings[0].location, self.summary),
                findings[0].construct
            )]];
            while let Some(advice) = findings.first().map(|finding| finding.advice) {
                let similar = findings.extract_if(.., |finding| finding.advice == advice);
                rows.extend(self.limit_rows(similar, MAX_PARTS, "  ", |finding| vec![vec![describe_finding(finding)]]));
                rows.extend(text::wrap_text(advice, ADVICE_WIDTH).into_iter().map(|line| vec![format!("    {line}")]));
            }
            rows
        });
        heading.to_owned() + &text::format_table(&rows, 1)
    }
}

fn format_caller(call_site: &str) -> String {
    let (function, location) = call_site.rsplit_once(" at ").unwrap_or(("", call_site));
    format!(
        "from {}",
        format!("{} at {location}", text::truncate_text(function, MAX_FUNCTION_WIDTH / 2)).trim_start_matches(" at ")
    )
}

pub fn describe_finding(finding: &Finding) -> String {
    let Finding { cost, out_of, description, .. } = *finding;
    let variable = finding.variable.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    // The program's own allocations are not timed.
    let time = if cost.nanoseconds == 0 { String::new() } else { format_time(cost.nanoseconds) + ", " };
    let compared = finding.compared.filter(|&compared| compared < cost.count);
    let compared = compared.map(|count| format!("; {count} compared in full")).unwrap_or_default();
    format!("{variable}{} of {out_of} {description} ({time}{}{compared})", cost.count, format_bytes(cost.bytes))
}

pub fn list_notes(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(time) = summary.time.filter(|time| time.async_saving > time.elapsed / 100) {
        let (saving, percent) = (format_time(time.async_saving), format_percent(time.async_saving, time.elapsed));
        notes.push(format!("`offramp run --async` would save an estimated {saving} ({percent})."));
    }
    for construct in &summary.constructs {
        for (blocker, &count) in &construct.async_blockers {
            let (directive, count) =
                (format_directive(construct, summary), format_count(count, "construct", "constructs"));
            notes.push(format!("With --async, {count} would still wait, starting at {directive}: {blocker}."));
        }
    }
    let unexited_count = summary.processes.iter().filter(|process| !process.exited).count() as u64;
    if unexited_count > 0 {
        let processes = format_count(unexited_count, "process", "processes");
        notes.push(format!("{processes} did not reach exit(); the figures run up to the last event."));
    }
    for construct in summary.constructs.iter().filter(|construct| construct.unfinished_kernels > 0) {
        notes.push(format!("The kernel at {} was still running.", shorten_location(&construct.location, summary)));
    }
    if summary.findings_below_threshold > 0 {
        let findings = format_count(summary.findings_below_threshold as u64, "finding is", "findings are");
        notes.push(format!("{findings} below the threshold (--all)."));
    }
    if summary.unchecked_bytes > 0 {
        let amount = format_bytes(summary.unchecked_bytes);
        notes.push(format!("{amount} more may have been copied needlessly; a longer run would leave time to check."));
    }
    let mut variables = summary.constructs.iter().flat_map(|construct| &construct.variables);
    if variables.any(|variable| variable.name.starts_with("item ")) {
        notes.push("Build with -g or -gline-tables-only to see the names of files and variables.".into());
    }
    notes
}
