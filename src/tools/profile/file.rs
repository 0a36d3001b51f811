//! A process's profile. The counters are stored in the mapped file, so it is up to date whenever the process ends.

use super::format::{Counters, Header, Label, MAGIC, Process, Totals};
use crate::tools::output_file::{OutputFile, map_file};
use bytemuck::{Pod, bytes_of};
use memmap2::MmapMut;
use std::io;
use std::path::Path;

/// Enough for about 80,000 rows.
const CAPACITY: usize = 64 << 20;

/// The offset of a row's counters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Row(usize);

pub struct ProfileFile {
    /// `None` if only a trace is written.
    file: Option<OutputFile>,
    mapping: MmapMut,
    /// Counts whatever gets no row of its own, because the file or the disk is full.
    pub overflow: Row,
}

impl ProfileFile {
    pub fn create(path: Option<&Path>, process: &Process) -> io::Result<Self> {
        let mut bytes = [bytes_of(&[0u64; 3]), bytes_of(&Totals::default()), &encode_json(process)].concat();
        let overflow = Row(bytes.len());
        bytes.extend(encode_row(&Label { location: "all others".into(), ..Label::default() }));
        let header = Header { magic: MAGIC, length: bytes.len() as u64, exited: 0 };
        bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        let Some(path) = path else {
            let mut mapping = MmapMut::map_anon(bytes.len())?;
            mapping.copy_from_slice(&bytes);
            return Ok(Self { file: None, mapping, overflow });
        };
        let file = OutputFile::create_new(path)?;
        let opened = file.open_file()?;
        // The command recognizes a profile that could not be written by its length of 0.
        let mapping = file.write_at(&bytes, 0).and_then(|()| map_file(&opened, 0, CAPACITY));
        Ok(Self { mapping: mapping.inspect_err(|_| _ = opened.set_len(0))?, file: Some(file), overflow })
    }

    pub fn add_row(&mut self, label: &Label) -> Row {
        let (offset, bytes) = (self.get_header().length as usize, encode_row(label));
        let file = self.file.as_ref().filter(|_| offset + bytes.len() <= CAPACITY);
        if file.is_none_or(|file| file.write_at(&bytes, offset).is_err()) {
            return self.overflow;
        }
        self.get_header().length += bytes.len() as u64;
        Row(offset)
    }

    pub fn get_header(&mut self) -> &mut Header {
        self.get_value(0)
    }

    pub fn get_totals(&mut self) -> &mut Totals {
        self.get_value(size_of::<Header>())
    }

    pub fn get_counters(&mut self, row: Row) -> &mut Counters {
        self.get_value(row.0)
    }

    fn get_value<T: Pod>(&mut self, offset: usize) -> &mut T {
        bytemuck::from_bytes_mut(&mut self.mapping[offset..][..size_of::<T>()])
    }
}

fn encode_row(label: &Label) -> Vec<u8> {
    [bytes_of(&Counters::default()), &encode_json(label)].concat()
}

fn encode_json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("text and numbers are always valid JSON");
    json.resize(json.len().next_multiple_of(8), b' ');
    [bytes_of(&(json.len() as u64)), &json].concat()
}
