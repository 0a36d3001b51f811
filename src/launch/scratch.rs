//! Device memory that lives for one launch: private copies and the launch environment in one block, which is uploaded
//! with the mapped data, and reduction slots in another, which is never copied.

use super::{LaunchRequest, SharedFallback};
use crate::abi::*;
use crate::address::{ADDRESS_LIMIT, DeviceAddr, HostAddr, PAGE_SIZE, WORD_SIZE};
use crate::backend::LaunchDimensions;
use crate::device::{AllocationRequest, Block, CopySegment, KernelDetails};
use crate::error::Result;
use crate::mapping::Construct;

#[derive(Clone, Copy)]
struct PrivateCopy {
    host: HostAddr,
    size: usize,
    /// Within the block.
    offset: usize,
    /// What the kernel is passed, in host terms.
    base: HostAddr,
    slot: usize,
    kind: MapType,
}

#[derive(Clone, Copy)]
struct Environment {
    slot: usize,
    offset: usize,
    from_23: bool,
    has_two_counters: bool,
    reduction_bytes: usize,
    fallback_bytes: usize,
    shared_bytes: u32,
    fallback: Option<SharedFallback>,
}

#[derive(Default)]
pub struct Scratch {
    privates: Vec<PrivateCopy>,
    environment: Option<Environment>,
    size: usize,
    align: usize,
}

impl Scratch {
    #[inline]
    pub fn clear(&mut self) {
        self.privates.clear();
        (self.environment, self.size, self.align) = (None, 0, 16);
    }

    fn reserve_bytes(&mut self, size: usize, align: usize) -> usize {
        let offset = (self.size + align - 1) & !(align - 1);
        (self.size, self.align) = (offset + size.max(1), self.align.max(align));
        offset
    }

    /// # Safety
    /// `argument` must describe the program's memory until the region ends.
    pub unsafe fn add_private(&mut self, construct: &mut Construct, argument: &Argument, slot: usize) -> Result<()> {
        let Argument { kind, name, size, .. } = *argument;
        if size as usize >= ADDRESS_LIMIT - self.size {
            bail!("{name} has size {size}, outside the range 0 to {} bytes", ADDRESS_LIMIT - self.size - 1);
        }
        let (mut host, base) = (HostAddr(argument.begin), HostAddr(argument.base));
        if kind.contains(MapType::ATTACH) {
            // A private pointer or descriptor at `base`, whose pointee begins at `begin`.
            // SAFETY: under `ATTACH`, `base` is the address of a pointer.
            construct.add_lookup(host, unsafe { base.read_pointer() }, slot);
            host = base;
        }
        let offset = self.reserve_bytes(size as usize, 1 << (host.0 | PAGE_SIZE).trailing_zeros());
        self.privates.push(PrivateCopy { host, size: size as usize, offset, base, slot, kind });
        Ok(())
    }

    /// Gives the kernel a launch environment if it needs one.
    pub fn plan_environment(
        &mut self,
        slot: usize,
        convention: CallingConvention,
        kernel: &KernelDetails,
        dimensions: &LaunchDimensions,
        request: &LaunchRequest,
        fallback: Option<SharedFallback>,
    ) -> Result<()> {
        let from_23 = convention.environment == EnvironmentSlot::Last;
        if fallback.is_some() && !from_23 {
            bail!(
                "its {} bytes of dynamic shared memory do not fit, and a fallback needs clang 23",
                request.shared_bytes
            );
        }
        let teams = dimensions.grid.iter().fold(1, |teams: usize, &size| teams.saturating_mul(size as usize));
        let reduction_bytes = kernel.reduction_size.saturating_mul(kernel.reduction_slots.unwrap_or(teams));
        let shared_bytes =
            if fallback == Some(SharedFallback::Null) { 0 } else { request.shared_bytes.max(dimensions.shared_bytes) };
        let in_memory = fallback == Some(SharedFallback::GlobalMemory);
        let fallback_bytes = if in_memory { teams.saturating_mul(shared_bytes as usize) } else { 0 };
        if reduction_bytes.saturating_add(fallback_bytes) >= ADDRESS_LIMIT {
            bail!("the scratch memory for its {teams} teams exceeds the address limit of {ADDRESS_LIMIT} bytes");
        }
        if reduction_bytes > 0 || (from_23 && (shared_bytes > 0 || fallback.is_some())) {
            let offset = self.reserve_bytes(size_of::<AnyLaunchEnvironment>(), 16);
            let reduction_bytes = reduction_bytes.next_multiple_of(256);
            self.environment = Some(Environment {
                slot,
                offset,
                from_23,
                has_two_counters: kernel.reduction_slots.is_some() && !convention.takes_pointer_array,
                reduction_bytes,
                fallback_bytes,
                shared_bytes,
                fallback,
            });
        }
        Ok(())
    }

    #[inline]
    pub fn add_requests(&self, construct: &mut Construct) {
        if self.size > 0 {
            construct.requests.push(AllocationRequest::with_host_alignment(0, self.size, self.align));
        }
        if let Some(environment) = &self.environment {
            construct
                .requests
                .push(AllocationRequest::without_coalescing(environment.reduction_bytes + environment.fallback_bytes));
        }
    }

    /// After the construct has served the requests: plans the uploads, and points the parameters at the copies.
    #[inline(always)]
    pub fn plan_uploads(&self, construct: &mut Construct, parameters: &mut [usize], info: &mut AsyncInfo) {
        if self.size > 0 {
            self.fill_block(construct, parameters, info);
        }
    }

    #[inline(never)]
    fn fill_block(&self, construct: &mut Construct, parameters: &mut [usize], info: &mut AsyncInfo) {
        let block = construct.requests[0].block;
        info.blocks[0] = block.into();
        for private in &self.privates {
            let device = block.address + private.offset;
            private.plan_upload(construct, block, parameters[private.slot]);
            parameters[private.slot] = (device + (private.base - private.host)).0;
        }
        if let Some(environment) = &self.environment {
            let slots = construct.requests[1].block;
            info.blocks[1] = slots.into();
            let len = environment.write_environment(slots.address, &mut info.launch_environment);
            let (device, host) = (block.address + environment.offset, HostAddr::of(&raw const info.launch_environment));
            construct.uploads.push(CopySegment::from_bytes(device, host, len, block.get_allocation_id(), true));
            parameters[environment.slot] = device.0;
        }
    }
}

impl PrivateCopy {
    /// `translated` is the device value of a private pointer.
    #[inline]
    fn plan_upload(&self, construct: &mut Construct, block: Block, translated: usize) {
        let device = block.address + self.offset;
        let mut next = 0;
        let mut patch = |construct: &mut Construct, offset: usize, value: Option<usize>| {
            if next < offset {
                construct.uploads.push(CopySegment::from_bytes(
                    device + next,
                    self.host + next,
                    offset - next,
                    block.get_allocation_id(),
                    true,
                ));
            }
            if let Some(value) = value {
                construct.uploads.push(CopySegment::from_word(device + offset, value, block.get_allocation_id(), true));
            }
            next = offset + WORD_SIZE;
        };
        if self.kind.contains(MapType::ATTACH) && self.size >= WORD_SIZE {
            patch(construct, 0, Some(translated));
        } else if !self.kind.contains(MapType::TO) {
            return;
        } else if construct.has_attachments() {
            // A firstprivate lambda's captures.
            for (offset, value) in construct.collect_attached_values(self.host, self.size) {
                patch(construct, offset, Some(value.0));
            }
        }
        patch(construct, self.size, None);
    }
}

impl Environment {
    /// Returns the number of bytes written.
    fn write_environment(&self, scratch: DeviceAddr, target: &mut AnyLaunchEnvironment) -> usize {
        let reduction_buffer = if self.reduction_bytes > 0 { scratch.0 as u64 } else { 0 };
        if !self.from_23 {
            target.up_to_22 = KernelLaunchEnvironment { reduction_buffer, ..Default::default() };
            return size_of::<KernelLaunchEnvironment>();
        }
        let shared_fallback = if self.fallback_bytes > 0 { (scratch + self.reduction_bytes).0 as u64 } else { 0 };
        let (dynamic_shared_bytes, shared_fallback_used) =
            (self.shared_bytes, self.fallback.map_or(0, |kind| kind as u8));
        if self.has_two_counters {
            target.version_4 = KernelLaunchEnvironmentV4 {
                reduction_buffer,
                shared_fallback,
                dynamic_shared_bytes,
                shared_fallback_used,
                ..Default::default()
            };
        } else {
            target.from_23 = KernelLaunchEnvironment23 {
                reduction_buffer,
                shared_fallback,
                dynamic_shared_bytes,
                shared_fallback_used,
                ..Default::default()
            };
        }
        size_of::<AnyLaunchEnvironment>()
    }
}
