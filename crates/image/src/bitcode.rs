//! Reads what LLVM bitcode was built for and by, without LLVM. No allocation is sized by a count from the input.

use offramp_base::error::Result;

pub const MAGIC: &[u8] = b"BC\xc0\xde";

const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const IDENTIFICATION_BLOCK: u64 = 13;
const TRIPLE_RECORD: u64 = 2;

#[derive(Clone, Debug, Default)]
pub struct BitcodeInfo {
    /// The major version of the LLVM that wrote it. An older one cannot read it.
    pub llvm_major: u32,
    pub triple: String,
    /// The functions' `target-cpu` attribute.
    pub processor: String,
    /// The functions' `target-features` attribute.
    pub features: String,
}

impl BitcodeInfo {
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let top_level = Block { bytes: &bytes[MAGIC.len()..], bit_offset: 0, tag_bits: 2 };
        Self::read_blocks(top_level).ok_or_else(|| {
            error!("the LLVM bitcode of {} bytes is truncated or corrupt: no producer or no triple", bytes.len())
        })
    }

    /// Up to the triple, which follows the attribute groups, LLVM abbreviates none of a module's records.
    fn read_blocks(mut top_level: Block) -> Option<Self> {
        let producer = top_level.enter_block(IDENTIFICATION_BLOCK)?.read_producer()?;
        let version = producer.strip_prefix("LLVM")?.split('.').next()?;
        let mut info = Self { llvm_major: version.parse().ok()?, ..Self::default() };
        let mut module = top_level.enter_block(MODULE_BLOCK)?;
        loop {
            match module.read_tag()? {
                ENTER_BLOCK => {
                    if let (ATTRIBUTE_GROUP_BLOCK, groups) = module.read_block()? {
                        info.read_attributes(groups)?;
                    }
                }
                PLAIN_RECORD => {
                    if let (TRIPLE_RECORD, triple) = module.read_record()? {
                        return Some(Self { triple, ..info });
                    }
                }
                _ => return None,
            }
        }
    }

    fn read_attributes(&mut self, mut groups: Block) -> Option<()> {
        while self.processor.is_empty() && groups.read_tag()? == PLAIN_RECORD {
            let (_, group) = groups.read_record()?;
            let find_value = |key| group.split_once(key).and_then(|(_, rest)| rest.split('\0').next());
            self.processor = find_value("target-cpu\0").unwrap_or_default().into();
            self.features = find_value("target-features\0").unwrap_or_default().into();
        }
        Some(())
    }
}

/// A position in one block of a bitstream. Each method returns `None` past its end.
struct Block<'a> {
    bytes: &'a [u8],
    bit_offset: usize,
    tag_bits: u64,
}

impl<'a> Block<'a> {
    fn read_fixed(&mut self, bits: u64) -> Option<u64> {
        (0..bits).try_fold(0, |value, shift| {
            let bit = self.bytes.get(self.bit_offset / 8)? >> (self.bit_offset % 8) & 1;
            self.bit_offset += 1;
            Some(value | u64::from(bit) << shift)
        })
    }

    /// A number in chunks of `bits`, whose top bit says that another follows.
    fn read_variable(&mut self, bits: u64) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(bits as usize - 1) {
            value |= self.read_fixed(bits - 1)? << shift;
            if self.read_fixed(1)? == 0 {
                return Some(value);
            }
        }
        None
    }

    fn read_tag(&mut self) -> Option<u64> {
        self.read_fixed(self.tag_bits)
    }

    /// After [`ENTER_BLOCK`]: the nested block's ID and contents, which this block skips.
    fn read_block(&mut self) -> Option<(u64, Block<'a>)> {
        let (id, tag_bits) = (self.read_variable(8)?, self.read_variable(4).filter(|bits| (2..=32).contains(bits))?);
        self.bit_offset = self.bit_offset.next_multiple_of(32);
        let length = 4 * self.read_fixed(32)? as usize;
        let bytes = self.bytes.get(self.bit_offset / 8..)?.get(..length)?;
        self.bit_offset += 8 * length;
        Some((id, Block { bytes, bit_offset: 0, tag_bits }))
    }

    fn enter_block(&mut self, expected_id: u64) -> Option<Block<'a>> {
        self.read_tag().filter(|&tag| tag == ENTER_BLOCK)?;
        self.read_block().filter(|(id, _)| *id == expected_id).map(|(_, block)| block)
    }

    /// After [`PLAIN_RECORD`]: the code, and the operands as characters. Those that are not ASCII become `?`.
    fn read_record(&mut self) -> Option<(u64, String)> {
        let (code, mut text) = (self.read_variable(6)?, String::new());
        for _ in 0..self.read_variable(6)? {
            text.push(u8::try_from(self.read_variable(6)?).ok().filter(u8::is_ascii).unwrap_or(b'?').into());
        }
        Some((code, text))
    }

    /// The identification block defines an array of 6-bit characters, and uses it if the producer's name allows.
    fn read_producer(&mut self) -> Option<String> {
        const CHARACTERS: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
        self.read_tag().filter(|&tag| tag == DEFINE_ABBREVIATION)?;
        for _ in 0..self.read_variable(5)? {
            let is_literal = self.read_fixed(1)? == 1;
            if is_literal { self.read_variable(8) } else { self.read_fixed(3) }?;
        }
        if self.read_tag()? == PLAIN_RECORD {
            return self.read_record().map(|(_, text)| text);
        }
        let mut text = String::new();
        for _ in 0..self.read_variable(6)? {
            text.push(CHARACTERS[self.read_fixed(6)? as usize].into());
        }
        Some(text)
    }
}
