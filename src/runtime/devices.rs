//! The numbered devices, and which one a construct or routine means.
//!
//! Devices are numbered in the order in which a compatible image is registered, so a program sees only those it can use.

use super::{DeviceSlot, libomp, registry};
use crate::backend::{PhysicalDevice, Platform};
use crate::config::{self, OffloadPolicy};
use crate::error::{Result, write_diagnostic};
use crate::image::Architecture;
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(super) const MAX_DEVICES: usize = 256;
/// In a `device` clause this means the default device, and in a routine the host (`omp_initial_device`).
const DEFAULT_OR_INITIAL_DEVICE: i64 = -1;

static SLOTS: [OnceBox<DeviceSlot>; MAX_DEVICES] = [const { OnceBox::new() }; _];
static DEVICE_COUNT: AtomicUsize = AtomicUsize::new(0);

type PhysicalDevices = Result<Vec<Box<dyn PhysicalDevice>>>;

/// A platform's devices, or why it has none. Opens its driver the first time, so no lock may be held.
pub fn get_physical_devices(platform: Platform) -> &'static PhysicalDevices {
    static PHYSICAL_DEVICES: [OnceBox<PhysicalDevices>; 3] = [const { OnceBox::new() }; _];
    PHYSICAL_DEVICES[platform as usize].get_or_init(|| Box::new(platform.discover_devices()))
}

/// Gives a number to each device that can run such an image and has none yet.
pub fn register_compatible_devices(image: &Architecture) {
    let Some(Ok(physical_devices)) = Platform::for_image(image).map(get_physical_devices) else { return };
    let _numbering = registry::lock_binaries();
    for physical_device in physical_devices
        .iter()
        .filter(|physical_device| image.is_compatible_with(&physical_device.get_properties().architecture))
    {
        let number = get_device_count();
        if number < MAX_DEVICES
            && iter_devices().all(|slot| !std::ptr::eq(slot.get_properties(), physical_device.get_properties()))
        {
            SLOTS[number].get_or_init(|| Box::new(DeviceSlot::new(number, &**physical_device, get_device_count)));
            DEVICE_COUNT.store(number + 1, Ordering::Release);
        }
    }
}

/// Also the host's device number.
#[inline]
pub fn get_device_count() -> usize {
    DEVICE_COUNT.load(Ordering::Acquire)
}

pub fn iter_devices() -> impl Iterator<Item = &'static DeviceSlot> {
    SLOTS.iter().map_while(OnceBox::get)
}

#[inline]
pub(super) fn get_device(number: i64) -> Option<&'static DeviceSlot> {
    SLOTS.get(number as usize)?.get()
}

#[inline]
pub fn resolve_default(number: i64) -> i64 {
    if number == DEFAULT_OR_INITIAL_DEVICE { libomp::get_default_device().into() } else { number }
}

/// The device that a construct runs on, or `None` for the host.
#[inline]
pub fn select_for_construct(number: i64) -> Result<Option<&'static DeviceSlot>> {
    let number = resolve_default(number);
    get_device(number).map_or_else(|| check_host_fallback(number).map(|()| None), |slot| Ok(Some(slot)))
}

/// The device that an API routine's argument means, or `None` for the host.
#[inline]
pub fn select_for_routine(number: i32) -> Result<Option<&'static DeviceSlot>> {
    get_device(number.into()).map_or_else(|| require_host(number.into()).map(|()| None), |slot| Ok(Some(slot)))
}

#[cold]
fn require_host(number: i64) -> Result<()> {
    match get_device_count() {
        count if number == DEFAULT_OR_INITIAL_DEVICE || number == count as i64 => Ok(()),
        0 => bail!("device {number} does not exist: there are no devices, and the host is 0"),
        count => bail!("device {number} does not exist: the devices are 0 to {}, and the host is {count}", count - 1),
    }
}

#[cold]
fn check_host_fallback(number: i64) -> Result<()> {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    let config = config::get_config();
    match config.policy {
        OffloadPolicy::Disabled => {}
        _ if get_device_count() > 0 || number < 0 => require_host(number)?,
        OffloadPolicy::Mandatory => bail!("OMP_TARGET_OFFLOAD is mandatory, but {}", describe_missing_devices()),
        OffloadPolicy::Default if config.quiet || IS_REPORTED.swap(true, Ordering::Relaxed) => {}
        OffloadPolicy::Default => write_diagnostic(format_args!(
            "offramp: note: target regions run on the host, since {} (OFFRAMP_QUIET=1 hides this note)",
            describe_missing_devices()
        )),
    }
    Ok(())
}

/// Why a platform has no device, if it has none.
pub fn describe_missing_platform(platform: Platform) -> Option<String> {
    let cause = match get_physical_devices(platform) {
        Err(error) => error.to_string(),
        Ok(found) if found.is_empty() => "the driver finds no GPU".into(),
        Ok(_) => return None,
    };
    let describe_filter = |name| Some(format!(", with {name}={:?}", std::env::var_os(name)?));
    Some(cause + &platform.get_visibility_variables().iter().filter_map(describe_filter).collect::<String>())
}

/// For an image that fits no device.
pub fn describe_incompatibility(image: &Architecture) -> String {
    let Some(platform) = Platform::for_image(image) else { return "offramp cannot run such images".into() };
    describe_missing_platform(platform).unwrap_or_else(|| {
        let found = get_physical_devices(platform).iter().flatten();
        let mut kinds: Vec<_> = found.map(|gpu| gpu.get_properties().architecture.to_string()).collect();
        kinds.dedup();
        format!("this machine has {}", kinds.join(" and "))
    })
}

fn describe_missing_devices() -> String {
    let mut reasons = Vec::new();
    for image in registry::list_binaries().iter().flat_map(|binary| &binary.images) {
        let cause = describe_incompatibility(&image.architecture);
        let reason = format!("no device fits the image for {}: {cause}", image.architecture);
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    if reasons.is_empty() { "the program has registered no device image".into() } else { reasons.join("; ") }
}
