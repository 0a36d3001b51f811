//! Packed arguments, whose buffers are mapped together as one target region's are.

use super::limits;
use super::packing::Packer;
use crate::abi::{Argument, MapType, TensorMap};
use crate::address::{DeviceAddr, Direction, HostAddr, WORD_SIZE};
use crate::backend::{EncodedTensorMap, Feature};
use crate::device::{Device, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::image::{MAX_PARAMETER_BYTES, Parameter};
use crate::mapping::{Construct, DataEnvironment, Scope};
use crate::source::{SourceLocation, VariableName};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Mapped { host: HostAddr, size: usize, kind: MapType },
    Device(DeviceAddr),
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    /// An alignment of 0 is guessed from the size. `pointers` are the offsets of host pointers.
    Value {
        bytes: &'a [u8],
        align: usize,
        pointers: &'a [usize],
    },
    Pointer(Memory),
    TensorMap(Memory, &'a TensorMap),
}

#[inline(always)]
pub fn check_value_size(size: usize) -> Result<()> {
    if !(1..=MAX_PARAMETER_BYTES).contains(&size) {
        bail!(InvalidArgument: "a value has 1 to {MAX_PARAMETER_BYTES} bytes, not {}", { size });
    }
    Ok(())
}

/// Makes room for a tensor map as the next argument, and returns its position.
pub(super) fn append_tensor_map(
    packer: &mut Packer,
    device: &Device,
    layout: Option<&[Parameter]>,
    map: &TensorMap,
) -> Result<usize> {
    if !(1..=map.dimensions.len()).contains(&(map.rank as usize)) {
        bail!(InvalidArgument: "the tensor map's rank is {}, not 1 to 5", map.rank);
    }
    limits::require_feature(device, Feature::TensorMaps, "tensor maps")?;
    packer.append_argument(layout, size_of::<EncodedTensorMap>(), align_of::<EncodedTensorMap>())
}

pub(super) fn write_tensor_map(
    packer: &mut Packer,
    device: &Device,
    (position, map): &(usize, TensorMap),
    address: DeviceAddr,
) -> Result<()> {
    let encoded = device.get_streams().expect("only GPUs have tensor maps").encode_tensor_map(map, address)?;
    packer.write_bytes(*position, &encoded.0);
    Ok(())
}

/// A list's parameters, or what a launch binds to a plan's slots.
pub(super) struct ArgumentBlock {
    pub environment: &'static DataEnvironment,
    pub construct: Construct,
    pub packer: Packer,
    pub has_mappings: bool,
    /// By position: the pointers inside values, which must turn out to be mapped.
    fields: Vec<(usize, HostAddr)>,
    /// By position. Until it is encoded, a map's first word is its memory's address.
    tensor_maps: Vec<(usize, TensorMap)>,
    /// Kernels may use a host pointer that nothing maps.
    unified_memory: bool,
}

impl ArgumentBlock {
    pub fn new(environment: &'static DataEnvironment) -> Self {
        let (construct, packer, fields, tensor_maps) = Default::default();
        Self { environment, construct, packer, has_mappings: false, fields, tensor_maps, unified_memory: false }
    }

    #[inline]
    pub fn clear(&mut self, environment: &'static DataEnvironment, unified_memory: bool) {
        (self.environment, self.unified_memory, self.has_mappings) = (environment, unified_memory, false);
        self.construct.begin_construct(SourceLocation::default());
        self.packer.clear();
        self.fields.clear();
        self.tensor_maps.clear();
    }

    /// # Safety
    /// The host memory that `operand` maps must stay valid until the construct ends.
    #[inline(always)]
    pub unsafe fn add_operand(&mut self, layout: Option<&[Parameter]>, operand: Operand) -> Result<()> {
        let (position, memory) = match operand {
            Operand::Value { bytes, align, pointers } => {
                let position = self.packer.append_argument(layout, bytes.len(), align)?;
                self.packer.write_bytes(position, bytes);
                return pointers.iter().try_for_each(|&offset| self.add_field(position, bytes, offset));
            }
            Operand::Pointer(memory) => (self.packer.append_argument(layout, WORD_SIZE, WORD_SIZE)?, memory),
            Operand::TensorMap(memory, map) => {
                let position = append_tensor_map(&mut self.packer, &self.environment.device, layout, map)?;
                self.tensor_maps.push((position, *map));
                (position, memory)
            }
        };
        match memory {
            Memory::Device(address) => self.packer.write_bytes(position, &address.0.to_ne_bytes()),
            // SAFETY: the memory stays valid until the construct ends.
            Memory::Mapped { host, size, kind } => unsafe { self.map_buffer(position, host, size, kind) }?,
        }
        Ok(())
    }

    /// # Safety
    /// `size` bytes at `host` must stay valid until the construct ends.
    #[inline(always)]
    unsafe fn map_buffer(&mut self, position: usize, host: HostAddr, size: usize, kind: MapType) -> Result<()> {
        self.has_mappings = true;
        let item = Argument {
            base: host.0,
            begin: host.0,
            size: size as i64,
            kind,
            name: VariableName::default(),
            mapper: None,
        };
        // SAFETY: the item's memory stays valid.
        unsafe { self.construct.add_argument(item, Some(position)) }
            .map_err(ErrorKind::InvalidArgument.reclassify_error())
    }

    #[inline(never)]
    fn add_field(&mut self, value_position: usize, value: &[u8], offset: usize) -> Result<()> {
        let Some(&pointer) = value.get(offset..).and_then(<[u8]>::first_chunk) else {
            bail!(InvalidArgument: "a pointer at offset {offset} does not fit in its {} bytes", value.len());
        };
        let (position, host) = (value_position + offset, HostAddr(usize::from_ne_bytes(pointer)));
        if host.0 == 0 {
            return Ok(());
        }
        self.fields.push((position, host));
        // SAFETY: an item of no bytes is only looked up and counted.
        unsafe { self.map_buffer(position, host, 0, MapType::empty()) }
    }

    /// Maps and uploads the buffers, and writes their device addresses. `add_context` names the owner of a position.
    #[inline(always)]
    pub fn map_arguments(&mut self, queue: &mut Queue, add_context: impl Fn(usize, Error) -> Error) -> Result<()> {
        if self.has_mappings {
            self.construct.map_items(self.environment, Scope::Region)?;
            for (position, address) in self.construct.iter_outputs() {
                self.packer.write_bytes(position, &address.to_ne_bytes());
            }
        }
        if !(self.fields.is_empty() && self.tensor_maps.is_empty()) {
            self.complete_arguments(&add_context)?;
        }
        self.construct.order_after_tasks(queue)?;
        if self.construct.has_unpublished() {
            // SAFETY: the mappings are counted.
            unsafe { self.construct.enqueue_transfers(queue, Direction::ToDevice) }?;
            // The caller may use the mappings again before it waits for this list.
            queue.synchronize_stream()?;
            self.construct.publish_mappings(Scope::Region);
        }
        // The blocks belong to the mappings now.
        self.construct.requests.clear();
        Ok(())
    }

    #[inline(never)]
    fn complete_arguments(&mut self, add_context: &dyn Fn(usize, Error) -> Error) -> Result<()> {
        for &(position, host) in self.fields.iter().filter(|_| !self.unified_memory) {
            if self.packer.read_word(position) == host.0 && self.environment.translate_address(host).is_none() {
                let error = error!(InvalidArgument: "the pointer {host} in one of its values is not mapped");
                return Err(add_context(position, error));
            }
        }
        self.tensor_maps.iter().try_for_each(|entry| {
            let address = DeviceAddr(self.packer.read_word(entry.0));
            write_tensor_map(&mut self.packer, &self.environment.device, entry, address)
                .map_err(|error| add_context(entry.0, error))
        })
    }
}
