//! Writes Chrome trace JSON that is complete at every moment.
//!
//! The file grows by a block of spaces with the closing bracket behind it, and events replace the spaces. Each event
//! is a line that starts with its `pid` and `ts`, which is all that the command rewrites when it merges traces.

use super::format::{LaunchSizes, Process, insert_tag};
use crate::tools::output_file::{OutputFile, map_file};
use memmap2::{Advice, MmapMut};
use rustc_hash::FxHashSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

const BLOCK_BYTES: usize = 64 << 10;
/// Above every thread id that Linux assigns.
const FIRST_QUEUE_TRACK: usize = 1 << 23;
const TRACKS_PER_DEVICE: usize = 1 << 16;
const MAX_NAMED_TRACKS: usize = 4096;

#[derive(Clone, Copy)]
pub enum Track {
    Thread(i32),
    /// Operations that are timed on the host.
    Queue {
        device: usize,
        number: usize,
    },
    Stream {
        device: usize,
        number: usize,
    },
}

/// Both are JSON strings.
pub struct SpanLabel {
    pub name: String,
    pub location: String,
}

pub struct Span<'a> {
    pub track: Track,
    pub category: &'static str,
    pub label: &'a SpanLabel,
    pub start: u64,
    pub end: u64,
    pub details: Details,
}

#[derive(Clone, Copy)]
pub enum Details {
    None,
    Copy { bytes: usize },
    Kernel(LaunchSizes),
}

pub struct Trace {
    file: OutputFile,
    /// Keeps the file's lock, which belongs to the open file description, without a descriptor.
    _lock: MmapMut,
    pid: u32,
    block: MmapMut,
    block_count: usize,
    used_bytes: usize,
    line: Line,
    named_tracks: FxHashSet<usize>,
}

impl Trace {
    pub fn create(requested: &Path, process: &Process) -> io::Result<Self> {
        let open = |path: &Path| File::options().read(true).write(true).create(true).truncate(false).open(path);
        let (mut path, mut opened) = (requested.to_owned(), open(requested)?);
        // Children inherit the setting, and must not truncate a file that their parent has mapped.
        if let Err(TryLockError::WouldBlock) = opened.try_lock() {
            path = insert_tag(requested, &process.pid.to_string());
            opened = open(&path)?;
        }
        if !opened.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        opened.set_len(0)?;
        let (file, _lock, pid) = (OutputFile::new(&path, &opened)?, map_file(&opened, 0, 1)?, process.pid);
        let (block, (line, named_tracks)) = (add_block(&file, 0)?, Default::default());
        let mut trace = Self { file, _lock, pid, block, block_count: 1, used_bytes: 0, line, named_tracks };
        let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        let name = quote_json(&format!("{rank}{} on {}", process.program, process.host));
        trace
            .line
            .begin_event("[", pid, 0)
            .add_text(r#","ph":"M","name":"process_name","args":{"name":"#)
            .add_text(&name);
        trace.finish_line().map(|()| trace)
    }

    pub fn get_path(&self) -> &Path {
        &self.file.path
    }

    pub fn add_span(&mut self, Span { track, category, label, start, end, details }: Span) -> io::Result<()> {
        let id = self.get_track_id(track)?;
        let line = self.line.begin_event(",", self.pid, start).add_text(r#","dur":"#).add_microseconds(end - start);
        line.add_text(r#","ph":"X","tid":"#).add_number(id).add_text(r#","cat":""#).add_text(category);
        line.add_text(r#"","name":"#).add_text(&label.name).add_text(r#","args":{"#);
        match details {
            Details::None => line,
            Details::Copy { bytes } => line.add_text(r#""bytes":"#).add_number(bytes).add_text(","),
            Details::Kernel(LaunchSizes { grid, block }) => {
                line.add_text(r#""grid":"#).add_triple(grid).add_text(r#","block":"#).add_triple(block).add_text(",")
            }
        }
        .add_text(r#""at":"#)
        .add_text(&label.location);
        self.finish_line()
    }

    pub fn add_memory_sample(&mut self, device: usize, time: u64, bytes: usize) -> io::Result<()> {
        let line =
            self.line.begin_event(",", self.pid, time).add_text(r#","ph":"C","name":"device "#).add_number(device);
        line.add_text(r#" memory","args":{"bytes":"#).add_number(bytes);
        self.finish_line()
    }

    fn get_track_id(&mut self, track: Track) -> io::Result<usize> {
        let id = match track {
            Track::Thread(id) => id as usize,
            Track::Queue { device, number } => FIRST_QUEUE_TRACK + device * TRACKS_PER_DEVICE + number,
            Track::Stream { device, number } => {
                FIRST_QUEUE_TRACK + device * TRACKS_PER_DEVICE + TRACKS_PER_DEVICE / 2 + number
            }
        };
        if self.named_tracks.len() > MAX_NAMED_TRACKS {
            self.named_tracks.clear();
        }
        if self.named_tracks.insert(id) {
            let name = match track {
                Track::Thread(id) if id as u32 == self.pid => "main thread".into(),
                Track::Thread(id) => format!("thread {id}"),
                Track::Queue { device, number } => format!("device {device} queue {number}"),
                Track::Stream { device, number } => format!("device {device} stream {number}"),
            };
            let line = self.line.begin_event(",", self.pid, 0).add_text(r#","ph":"M","tid":"#).add_number(id);
            line.add_text(r#","name":"thread_name","args":{"name":"#).add_text(&quote_json(&name));
            self.finish_line()?;
        }
        Ok(id)
    }

    /// Closes the event and its arguments, and stores it.
    fn finish_line(&mut self) -> io::Result<()> {
        let line = self.line.add_text("}}\n").0.as_bytes();
        if self.used_bytes + line.len() > BLOCK_BYTES {
            self.block = add_block(&self.file, self.block_count)?;
            (self.block_count, self.used_bytes) = (self.block_count + 1, 0);
        }
        self.block[self.used_bytes..][..line.len()].copy_from_slice(line);
        self.used_bytes += line.len();
        Ok(())
    }
}

fn add_block(file: &OutputFile, index: usize) -> io::Result<MmapMut> {
    let mut blank = vec![b' '; BLOCK_BYTES + 1];
    blank[BLOCK_BYTES] = b']';
    // A partial write may have replaced the last bracket.
    file.write_at(&blank, index * BLOCK_BYTES).inspect_err(|_| _ = file.write_at(b"]", index * BLOCK_BYTES))?;
    let block = map_file(&file.open_file()?, index * BLOCK_BYTES, BLOCK_BYTES)?;
    // One page fault for the whole block. A kernel that lacks this advice takes one for each page.
    let _ = block.advise(Advice::PopulateWrite);
    Ok(block)
}

/// `text` as a JSON string, truncated so that an event with two of them still fits a block.
pub fn quote_json(text: &str) -> String {
    serde_json::Value::from(&text[..text.floor_char_boundary(4096)]).to_string()
}

/// An event's text. It is built without `write!`, which is slow enough to show beside a short kernel.
#[derive(Default)]
struct Line(String);

impl Line {
    fn begin_event(&mut self, separator: &str, pid: u32, time: u64) -> &mut Self {
        self.0.clear();
        self.add_text(separator).add_text(r#"{"pid":"#).add_number(pid).add_text(r#","ts":"#).add_microseconds(time)
    }

    fn add_text(&mut self, text: &str) -> &mut Self {
        self.0.push_str(text);
        self
    }

    fn add_number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.add_text(itoa::Buffer::new().format(number))
    }

    fn add_microseconds(&mut self, nanoseconds: u64) -> &mut Self {
        // Adding a thousand keeps the fraction's leading zeroes.
        self.add_number(nanoseconds / 1000)
            .add_text(".")
            .add_text(&itoa::Buffer::new().format(1000 + nanoseconds % 1000)[1..])
    }

    fn add_triple(&mut self, [x, y, z]: [u32; 3]) -> &mut Self {
        self.add_text("[").add_number(x).add_text(",").add_number(y).add_text(",").add_number(z).add_text("]")
    }
}
