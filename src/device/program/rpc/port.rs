//! One request: the packets that the server exchanges with the active lanes of one warp.
//!
//! Each list here has one item for each active lane, lowest first.

use super::backoff::{Backoff, Interrupted};
use super::channel::{Channel, Header, Packet};
use std::sync::atomic::Ordering::{Relaxed, Release};

const PACKET_BYTES: usize = size_of::<Packet>();
/// A byte string starts with its length.
const LENGTH_BYTES: usize = size_of::<u64>();

pub type Exchange<T> = Result<T, Interrupted>;

/// Where a request stands. LLVM's `rpc::Server::Port` ends with the same two flags.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Progress {
    /// The packets have been read, and must be handed back before the next ones can come.
    consumed: bool,
    owned_by_server: bool,
}

pub struct Port<'a> {
    pub channel: &'a Channel,
    pub index: usize,
    pub opcode: u32,
    pub progress: Progress,
    lanes: Vec<usize>,
    backoff: &'a mut Backoff,
}

impl<'a> Port<'a> {
    /// `None` unless a request is waiting.
    pub fn open(channel: &'a Channel, index: usize, backoff: &'a mut Backoff) -> Option<Self> {
        if !channel.is_owned_by_server(index) {
            return None;
        }
        // SAFETY: the client leaves the header alone until the request is over.
        let Header { lanes, opcode } = unsafe { channel.get_header(index).read() };
        let lanes = (0..channel.lanes).filter(|lane| lanes >> lane & 1 == 1).collect();
        Some(Self {
            channel,
            index,
            opcode,
            progress: Progress { consumed: false, owned_by_server: true },
            lanes,
            backoff,
        })
    }

    pub fn count_active_lanes(&self) -> usize {
        self.lanes.len()
    }

    fn acquire_ownership(&mut self) -> Exchange<()> {
        self.backoff.reset_interval();
        while !self.progress.owned_by_server {
            self.progress.owned_by_server = self.channel.is_owned_by_server(self.index);
            if !self.progress.owned_by_server {
                self.backoff.wait_interval(self.channel)?;
            }
        }
        Ok(())
    }

    fn release_ownership(&mut self) {
        let word = &self.channel.get_server_words()[self.index];
        word.store(word.load(Relaxed) ^ 1, Release);
        self.progress = Progress { consumed: false, owned_by_server: false };
    }

    pub fn receive_packets(&mut self) -> Exchange<Vec<Packet>> {
        if self.progress.consumed {
            self.release_ownership();
        }
        self.acquire_ownership()?;
        self.progress.consumed = true;
        // SAFETY: it is the server's turn, and the lanes lie within the port.
        Ok(self.lanes.iter().map(|&lane| unsafe { self.channel.get_packet(self.index, lane).read() }).collect())
    }

    /// Sets the leading words of each packet.
    pub fn send_packets<const WORDS: usize>(
        &mut self,
        packets: impl IntoIterator<Item = [u64; WORDS]>,
    ) -> Exchange<()> {
        const { assert!(size_of::<[u64; WORDS]>() <= PACKET_BYTES) };
        self.acquire_ownership()?;
        for (&lane, words) in self.lanes.iter().zip(packets) {
            // SAFETY: it is the server's turn, and the words fit the packet.
            unsafe { self.channel.get_packet(self.index, lane).cast::<[u64; WORDS]>().write(words) };
        }
        self.release_ownership();
        Ok(())
    }

    pub fn send_words(&mut self, words: impl IntoIterator<Item = u64>) -> Exchange<()> {
        self.send_packets(words.into_iter().map(|word| [word]))
    }

    /// Answers each lane's packet with one word.
    pub fn reply_with_word(&mut self, reply: impl FnMut(Packet) -> u64) -> Exchange<()> {
        let packets = self.receive_packets()?;
        self.send_words(packets.into_iter().map(reply))
    }

    /// Every lane takes part until the longest byte string has arrived.
    pub fn receive_bytes(&mut self) -> Exchange<Vec<Vec<u8>>> {
        let first = self.receive_packets()?;
        self.receive_remaining_bytes(first)
    }

    /// [`Port::receive_bytes`] after its `first` packets.
    pub fn receive_remaining_bytes(&mut self, first: Vec<Packet>) -> Exchange<Vec<Vec<u8>>> {
        let mut strings: Vec<Vec<u8>> = first.iter().map(|packet| iter_bytes(&packet[1..]).collect()).collect();
        let max_len = first.iter().map(|packet| packet[0] as usize).max().unwrap_or(0);
        for _ in (PACKET_BYTES - LENGTH_BYTES..max_len).step_by(PACKET_BYTES) {
            strings
                .iter_mut()
                .zip(self.receive_packets()?)
                .for_each(|(string, packet)| string.extend(iter_bytes(&packet)));
        }
        strings.iter_mut().zip(first).for_each(|(string, packet)| string.truncate(packet[0] as usize));
        Ok(strings)
    }

    pub fn send_bytes(&mut self, strings: &[Vec<u8>]) -> Exchange<()> {
        let framed: Vec<_> = strings.iter().map(|string| [&string.len().to_le_bytes(), &string[..]].concat()).collect();
        let max_len = framed.iter().map(Vec::len).max().unwrap_or(LENGTH_BYTES);
        (0..max_len).step_by(PACKET_BYTES).try_for_each(|offset| {
            self.send_packets(framed.iter().map(|string| make_packet(string.get(offset..).unwrap_or(&[]))))
        })
    }

    pub fn close(mut self) {
        if self.progress.owned_by_server {
            self.release_ownership();
        }
        self.backoff.reset_interval();
    }
}

pub fn iter_bytes(words: &[u64]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.to_le_bytes())
}

/// As many of `bytes` as fit, padded with zeros.
fn make_packet(bytes: &[u8]) -> Packet {
    let byte = |offset: usize| bytes.get(offset).copied().unwrap_or(0);
    std::array::from_fn(|word| u64::from_le_bytes(std::array::from_fn(|offset| byte(word * 8 + offset))))
}
