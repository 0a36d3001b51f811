//! The copy and fill routines of `omp.h`. A device number may also mean the host.

use super::device_memory::{check_span, get_device};
use super::libomp;
use crate::abi::{Dependence, borrow_c_array};
use crate::address::{ADDRESS_LIMIT, DeviceAddr, Direction};
use crate::device::{Axis, Device, Queue, StridedCopy};
use crate::error::{self, Result};
use crate::event::{self, Event};
use crate::source::VariableName;
use smallvec::SmallVec;

/// A copy between devices of different platforms passes through this much host memory at a time.
const BOUNCE_BUFFER_SIZE: usize = 32 << 20;
/// A task costs more than a copy smaller than this.
const MIN_DEFERRED_BYTES: usize = 256 << 10;

/// One side of a copy: an address and a device number, as the program gave them.
#[derive(Clone, Copy)]
pub struct CopyEndpoint {
    pub address: usize,
    pub device: i32,
}

/// A checked copy or fill, to run now or as a task.
pub struct Transfer {
    to: Option<&'static Device>,
    source: Source,
    /// A fill uses only its destination.
    rows: StridedCopy,
}

enum Source {
    Memory(Option<&'static Device>),
    Byte(u8),
}

impl Transfer {
    #[inline]
    pub fn from_linear_copy(
        to: CopyEndpoint,
        from: CopyEndpoint,
        len: usize,
        to_offset: usize,
        from_offset: usize,
    ) -> Result<Self> {
        let (destination, source) = (get_device(to.device)?, Source::Memory(get_device(from.device)?));
        let (to, from) = match len {
            0 => (0, 0),
            _ => (check_span(to.address, to_offset, len)?, check_span(from.address, from_offset, len)?),
        };
        Ok(Self { to: destination, source, rows: StridedCopy::new(to, from, len, std::iter::empty()) })
    }

    pub fn from_fill(to: CopyEndpoint, byte: u8, len: usize) -> Result<Self> {
        let address = if len == 0 { 0 } else { check_span(to.address, 0, len)? };
        let rows = StridedCopy::new(address, 0, len, std::iter::empty());
        Ok(Self { to: get_device(to.device)?, source: Source::Byte(byte), rows })
    }

    /// `omp_target_memcpy_rect`. `arrays` are the volume, then the destination's and the source's offsets, then their
    /// dimensions.
    ///
    /// # Safety
    /// Each of `arrays` must be null or have `rank` elements.
    pub unsafe fn from_rect_copy(
        to: CopyEndpoint,
        from: CopyEndpoint,
        element: usize,
        rank: i32,
        arrays: [*const usize; 5],
    ) -> Result<Self> {
        if rank < 1 || element == 0 {
            bail!("the element size {element} and the number of dimensions {rank} must be positive");
        }
        let mut slices = [&[][..]; 5];
        for (slice, array) in slices.iter_mut().zip(arrays) {
            // SAFETY: `array` is null or has `rank` elements.
            *slice = unsafe { borrow_c_array(array, rank as usize, "sizes or offsets") }?;
        }
        let [volume, to_offsets, from_offsets, to_dimensions, from_dimensions] = slices;
        if volume.contains(&0) {
            return Self::from_linear_copy(to, from, 0, 0, 0);
        }
        let (mut axes, mut starts, mut strides) = (SmallVec::<Axis, 4>::new(), [0, 0], [element; 2]);
        for (index, &count) in volume.iter().enumerate().rev() {
            axes.push(Axis { count, to: strides[0], from: strides[1] });
            let sides = [(to_offsets[index], to_dimensions[index]), (from_offsets[index], from_dimensions[index])];
            for (side, (offset, dimension)) in sides.into_iter().enumerate() {
                // The outermost dimension's size plays no part in addressing.
                let dimension = if index == 0 { offset.saturating_add(count) } else { dimension };
                let outer = strides[side].checked_mul(dimension).filter(|&bytes| bytes < ADDRESS_LIMIT);
                let Some(outer) = outer.filter(|_| offset.saturating_add(count) <= dimension) else {
                    bail!(
                        "in dimension {index}, {count} elements at the offset {offset} exceed the array's extent {dimension} or the address limit"
                    );
                };
                (starts[side], strides[side]) = (starts[side] + offset * strides[side], outer);
            }
        }
        let first = Self::from_linear_copy(to, from, element, starts[0], starts[1])?;
        Ok(Self { rows: StridedCopy::new(first.rows.to, first.rows.from, element, axes.into_iter()), ..first })
    }

    /// # Safety
    /// The addresses must be valid on their devices.
    #[inline]
    pub unsafe fn run_transfer(&self) -> Result<()> {
        let rows = &self.rows;
        let if_remote =
            |device: Option<&'static Device>| device.filter(|device| !device.properties.is_host_addressable());
        if rows.width == 0 {
            return Ok(());
        }
        if event::has_listeners() {
            self.emit_events();
        }
        // SAFETY: the addresses are valid on their devices, and the host touches only host-addressable ones.
        unsafe {
            match (if_remote(self.to), &self.source) {
                (None, &Source::Byte(byte)) => (rows.to as *mut u8).write_bytes(byte, rows.width),
                (Some(to), &Source::Byte(byte)) => {
                    run_on_device(to, |queue| queue.fill_memory(DeviceAddr(rows.to), byte, rows.width))?
                }
                (to, &Source::Memory(from)) => match (to, if_remote(from)) {
                    (None, None) => {
                        rows.copy_in_process(if self.to.is_some() {
                            Direction::ToDevice
                        } else {
                            Direction::FromDevice
                        });
                    }
                    (Some(to), None) => run_on_device(to, |queue| queue.copy_strided(Direction::ToDevice, rows))?,
                    (None, Some(from)) => run_on_device(from, |queue| queue.copy_strided(Direction::FromDevice, rows))?,
                    (Some(to), Some(from)) => copy_between_gpus(to, from, rows)?,
                },
            }
        }
        if let (Some(device), _) | (_, &Source::Memory(Some(device))) = (self.to, &self.source) {
            event::emit_event(device.number, || Event::Copied);
        }
        Ok(())
    }

    #[cold]
    fn emit_events(&self) {
        let (StridedCopy { to, width, .. }, name) = (&self.rows, VariableName::default());
        if let Source::Memory(Some(source)) = self.source {
            self.rows.emit_copy_event(source.number, Direction::FromDevice, name);
        }
        match (self.to, &self.source) {
            (None, _) => {}
            (Some(device), Source::Memory(_)) => self.rows.emit_copy_event(device.number, Direction::ToDevice, name),
            (Some(device), _) => {
                event::emit_event(device.number, || Event::Fill { device: DeviceAddr(*to), size: *width })
            }
        }
    }

    /// Runs the transfer as a task with these depend objects. A failure there can only end the program.
    ///
    /// # Safety
    /// The addresses must be valid until the task ends, and `objects` must be `count` depend objects.
    pub unsafe fn defer_transfer(
        self,
        routine: &'static str,
        count: i32,
        objects: *const *const Dependence,
    ) -> Result<()> {
        let Ok(count) = usize::try_from(count) else { bail!("the number of depend objects, {count}, is negative") };
        // SAFETY: `objects` is null or has `count` elements, and the addresses outlive the task.
        unsafe {
            let objects = borrow_c_array(objects, count, "depend objects")?.iter();
            let dependences =
                objects.map(|object| object.as_ref().copied().ok_or_else(|| error!("a depend object is null")));
            let mut dependences = dependences.collect::<Result<Vec<_>>>()?;
            match libomp::get_libomp().filter(|_| count > 0 || self.rows.count_bytes() >= MIN_DEFERRED_BYTES) {
                None => self.run_transfer()?,
                Some(libomp) => super::target_tasks::submit_closure(
                    libomp,
                    &mut dependences,
                    Box::new(move || {
                        self.run_transfer().unwrap_or_else(|error| error::abort_with_error(&error.add_context(routine)))
                    }),
                ),
            }
        }
        Ok(())
    }
}

fn run_on_device(device: &'static Device, work: impl FnOnce(&mut Queue) -> Result<()>) -> Result<()> {
    let mut queue = Queue::new(device);
    work(&mut queue)
        .and_then(|()| queue.synchronize_stream())
        .map_err(|error| error.add_context(format_args!("device {}", device.number)))
}

/// # Safety
/// The destination of `rows` must be valid on `to`, and its source on `from`.
unsafe fn copy_between_gpus(to: &'static Device, from: &'static Device, rows: &StridedCopy) -> Result<()> {
    let direct = to.properties.platform == from.properties.platform;
    // SAFETY: `rows` is valid on both devices, and each buffer has the size of what passes through it.
    unsafe {
        let bounce = |part: &StridedCopy| {
            let mut buffer = Vec::<u8>::with_capacity(part.count_bytes());
            let (download, upload) = part.split_through_buffer(buffer.as_mut_ptr() as usize);
            run_on_device(from, |queue| queue.copy_strided(Direction::FromDevice, &download))?;
            run_on_device(to, |queue| queue.copy_strided(Direction::ToDevice, &upload))
        };
        if direct && (rows.count_bytes() == rows.width || rows.width >= MIN_DEFERRED_BYTES) {
            run_on_device(to, |queue| {
                rows.for_each_row(|destination, source| {
                    queue.copy_peer(DeviceAddr(destination), from, DeviceAddr(source), rows.width)
                })
            })
        } else {
            rows.for_each_part(BOUNCE_BUFFER_SIZE, &bounce)
        }
    }
}
