//! The report as one HTML page. All data is embedded as JSON, from which the script makes text nodes.

use super::read::Profile;
use super::summary::{Summary, split_location};
use super::{table, timeline};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Larger traces have their short spans merged.
const MAX_EXACT_TRACE_BYTES: u64 = 24 << 20;
/// The spans of all processes' tracks of one kind then number at most twice this.
const MERGED_SPAN_COUNT: u64 = 50_000;
const MAX_SOURCE_BYTES: u64 = 2 << 20;

#[derive(Deserialize)]
struct Event {
    ph: char,
    #[serde(default)]
    tid: u64,
    #[serde(default)]
    dur: f64,
    #[serde(default)]
    cat: String,
    name: String,
    args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: String,
    at: String,
    bytes: u64,
}

#[derive(Default, Serialize)]
struct Track {
    name: String,
    /// Each is a start, a duration, an index in `labels`, and the number of spans that were merged into it.
    spans: Vec<[u64; 4]>,
}

#[derive(Default)]
struct Timeline {
    /// In nanoseconds, or 0.
    resolution: u64,
    process_names: BTreeMap<usize, String>,
    tracks: BTreeMap<(usize, u64), Track>,
    /// The index of each category, name and location.
    labels: BTreeMap<[String; 3], u64>,
    /// By process and counter: a time, the bytes in use afterwards, and the peak since the previous sample.
    memory: BTreeMap<(usize, String), Vec<[u64; 3]>>,
}

impl Timeline {
    fn add_event(&mut self, pid: usize, time: u64, Event { ph, tid, dur, cat, name, args }: Event) {
        match (ph, &*name) {
            ('M', "process_name") => _ = self.process_names.insert(pid, args.name),
            ('M', _) => self.tracks.entry((pid, tid)).or_default().name = args.name,
            ('C', _) => {
                let samples = self.memory.entry((pid, name)).or_default();
                match samples.last_mut().filter(|last| time.saturating_sub(last[0]) < self.resolution) {
                    Some([_, bytes, peak]) => (*bytes, *peak) = (args.bytes, args.bytes.max(*peak)),
                    None => samples.push([time, args.bytes, args.bytes]),
                }
            }
            _ => {
                let (spans, duration) = (&mut self.tracks.entry((pid, tid)).or_default().spans, (dur * 1000.0) as u64);
                let get_extent = |start: u64| time.saturating_add(duration).saturating_sub(start);
                match spans.last_mut().filter(|last| get_extent(last[0]) < self.resolution) {
                    Some([start, duration, _, count]) => (*duration, *count) = (get_extent(*start), *count + 1),
                    None => {
                        let next_index = self.labels.len() as u64;
                        spans.push([time, duration, *self.labels.entry([cat, name, args.at]).or_insert(next_index), 1]);
                    }
                }
            }
        }
    }

    fn read_traces(summary: &Summary, profiles: &[Profile]) -> Result<serde_json::Value> {
        let trace_bytes: u64 =
            profiles.iter().filter_map(|profile| Some(profile.get_trace_path().metadata().ok()?.len())).sum();
        let elapsed = summary
            .time
            .map_or(summary.total.sum_nanoseconds(), |time| time.elapsed.saturating_mul(profiles.len() as u64));
        let resolution = if trace_bytes > MAX_EXACT_TRACE_BYTES { elapsed / MERGED_SPAN_COUNT } else { 0 };
        let mut timeline = Self { resolution, ..Self::default() };
        timeline::visit_events(profiles, |event| {
            timeline.add_event(event.pid, event.time, serde_json::from_str(event.json)?);
            Ok(())
        })?;
        let Self { process_names, tracks, labels, memory, .. } = timeline;
        let qualify = |pid: usize, name: String| match process_names.get(&pid).filter(|_| profiles.len() > 1) {
            Some(process) => {
                format!("{}, {name}", process.split_once(": ").map_or(&*format!("process {pid}"), |parts| parts.0))
            }
            None => name,
        };
        let mut labels: Vec<_> = labels.into_iter().collect();
        labels.sort_by_key(|&(_, index)| index);
        Ok(json!({
            "resolution": resolution,
            "labels": Vec::from_iter(labels.into_iter().map(|(label, _)| label)),
            "tracks": Vec::from_iter(tracks.into_iter().map(|((pid, _), track)| Track { name: qualify(pid, track.name), ..track })),
            "memory": Vec::from_iter(memory.into_iter().map(|((pid, name), samples)| json!({"name": qualify(pid, name), "samples": samples}))),
        }))
    }
}

/// The text of each file that has a directive, by the name in its locations.
fn read_sources<'a>(summary: &'a Summary) -> BTreeMap<&'a str, String> {
    let mut sources = BTreeMap::new();
    for construct in &summary.constructs {
        let Some((file, _)) = split_location(&construct.location).filter(|(file, _)| !sources.contains_key(file))
        else {
            continue;
        };
        // The debug information has the compiler's working directory, which a relative location lacks.
        let absolute =
            construct.source_path.as_deref().filter(|path| Path::new(path).file_name() == Path::new(file).file_name());
        let is_readable =
            |path: &&str| fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_SOURCE_BYTES);
        if let Some(bytes) = absolute.into_iter().chain([file]).filter(is_readable).find_map(|path| fs::read(path).ok())
        {
            sources.insert(file, String::from_utf8_lossy(&bytes).into());
        }
    }
    sources
}

pub fn render_page(summary: &Summary, profiles: &[Profile]) -> Result<String> {
    let constructs = summary.constructs.iter().map(|construct| {
        json!({
            "name": table::shorten_location(&construct.location, summary),
            "source": split_location(&construct.location),
            "launches": Vec::from_iter(construct.launches.iter().map(table::format_launches)),
        })
    });
    let data = json!({
        "title": table::describe_processes(summary),
        "summary": summary,
        "constructs": Vec::from_iter(constructs),
        "findings": Vec::from_iter(summary.findings.iter().map(table::describe_finding)),
        "notes": table::list_notes(summary),
        "sources": read_sources(summary),
        "timeline": Timeline::read_traces(summary, profiles)?,
    });
    // Without `<`, no string can close the script element or open a comment in it.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page/style.css"), include_str!("page/script.js"));
    Ok(format!(include_str!("page/template.html"), style = style, script = script, data = data))
}
