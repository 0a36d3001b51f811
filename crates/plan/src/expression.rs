//! Post-order expressions over 64-bit signed integers.

use offramp_base::error::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ffi::CString;

pub const MAX_NODES: usize = 1024;

/// Where an argument or an integer comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Source {
    Slot(usize),
    /// The stored form of a device address.
    Global {
        #[serde(with = "symbol_name")]
        name: CString,
        offset: usize,
    },
    Null,
    /// A device address of this process.
    #[serde(skip)]
    Device(usize),
}

/// Stores a symbol's name as a string, where serde would store an array of bytes.
pub(crate) mod symbol_name {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};
    use std::ffi::CString;

    pub fn serialize<S: Serializer>(name: &CString, serializer: S) -> Result<S::Ok, S::Error> {
        let text = name.to_str().map_err(|_| ser::Error::custom(format_args!("the name {name:?} is not UTF-8")))?;
        serializer.serialize_str(text)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CString, D::Error> {
        CString::new(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntegerType {
    Int32,
    Uint32,
    Int64,
    Uint64,
}

impl IntegerType {
    pub fn get_size(self) -> usize {
        if matches!(self, Self::Int32 | Self::Uint32) { 4 } else { 8 }
    }

    /// `bytes` must begin with an integer of this type.
    pub fn decode_integer(self, bytes: &[u8]) -> Result<i64> {
        let expectation = "the bytes hold the integer";
        Ok(match self {
            Self::Int32 => i32::from_le_bytes(*bytes.first_chunk().expect(expectation)).into(),
            Self::Uint32 => u32::from_le_bytes(*bytes.first_chunk().expect(expectation)).into(),
            Self::Int64 => i64::from_le_bytes(*bytes.first_chunk().expect(expectation)),
            Self::Uint64 => match u64::from_le_bytes(*bytes.first_chunk().expect(expectation)) {
                value if value > i64::MAX as u64 => bail!(InvalidArgument: "the value {value} overflows int64_t"),
                value => value as i64,
            },
        })
    }
}

/// The integer at `offset` in a value slot, or in the device memory that any other source addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub source: Source,
    pub offset: u32,
    #[serde(rename = "type")]
    pub integer_type: IntegerType,
}

impl Load {
    pub fn check_address(&self) -> Result<()> {
        if self.source == Source::Null {
            bail!(InvalidArgument: "it loads from a null address");
        }
        Ok(())
    }

    pub fn get_end_offset(&self) -> usize {
        self.offset as usize + self.integer_type.get_size()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Constant(i64),
    Load(Load),
    Add,
    Subtract,
    Multiply,
    DivideUp,
    Min,
    Max,
}

impl Node {
    /// `self` must be an operator.
    fn apply_operator(&self, left: i64, right: i64) -> Result<i64> {
        let (result, symbol) = match self {
            Self::Add => (left.checked_add(right), '+'),
            Self::Subtract => (left.checked_sub(right), '-'),
            Self::Multiply => (left.checked_mul(right), '*'),
            Self::DivideUp if right <= 0 => bail!(InvalidArgument: "the divisor {right} of {left} is not positive"),
            Self::DivideUp => return Ok(left / right + i64::from(left % right > 0)),
            Self::Min => return Ok(left.min(right)),
            Self::Max => return Ok(left.max(right)),
            Self::Constant(_) | Self::Load(_) => unreachable!("an operand is no operator"),
        };
        result.ok_or_else(|| error!(InvalidArgument: "{left} {symbol} {right} overflows int64_t"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expression(pub Vec<Node>);

impl Expression {
    /// Checks that each operator has two operands, and that one value remains unless there are no nodes.
    pub fn validate_structure(&self) -> Result<()> {
        if self.0.len() > MAX_NODES {
            bail!(InvalidArgument: "it has {} nodes, and the limit is {MAX_NODES}", self.0.len());
        }
        let mut depth = 0;
        for (index, node) in self.0.iter().enumerate() {
            match node {
                Node::Constant(_) | Node::Load(_) => depth += 1,
                _ if depth < 2 => {
                    bail!(InvalidArgument: "node {index}: the operator needs 2 operands, and has {depth}")
                }
                _ => depth -= 1,
            }
        }
        if depth > 1 {
            bail!(InvalidArgument: "it leaves {depth} values, not 1");
        }
        Ok(())
    }

    pub fn iter_loads(&self) -> impl Iterator<Item = &Load> {
        self.0.iter().filter_map(|node| if let Node::Load(load) = node { Some(load) } else { None })
    }

    /// `None` if it has no nodes. It must have passed [`Expression::validate_structure`].
    pub fn evaluate_nodes(&self, read_integer: &impl Fn(&Load) -> Result<i64>) -> Result<Option<i64>> {
        let mut values = SmallVec::<i64, 16>::new();
        for (index, node) in self.0.iter().enumerate() {
            let value = match node {
                Node::Constant(value) => Ok(*value),
                Node::Load(load) => read_integer(load),
                operator => {
                    let (right, left) = values.pop().zip(values.pop()).expect("the structure is valid");
                    operator.apply_operator(left, right)
                }
            };
            values.push(value.map_err(|error| error.add_context(format_args!("node {index}")))?);
        }
        Ok(values.pop())
    }
}
