//! One numbered device: it starts at first use, and loads each registered image.

use super::loaded_images::LoadedImages;
use super::registry::{self, Binary};
use crate::address::HostAddr;
use crate::backend::{DeviceProperties, PhysicalDevice};
use crate::config;
use crate::device::{Device, Kernel};
use crate::error::{Result, write_diagnostic};
use crate::event::{self, Event};
use crate::mapping::DataEnvironment;
use crate::os::fork::AfterFork;
use crate::os::sync::BlockingMutex;
use once_cell::race::OnceBox;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub struct DeviceSlot {
    pub number: usize,
    physical_device: &'static dyn PhysicalDevice,
    uses_zero_copy: bool,
    environment: OnceBox<DataEnvironment>,
    /// The registry's generation when the device last had every image.
    loaded_generation: AtomicU64,
    lost_in_fork: AtomicBool,
    start_lock: BlockingMutex<()>,
    images: LoadedImages,
    get_device_count: fn() -> usize,
}

impl fmt::Display for DeviceSlot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "device {} ({}, {})", self.number, self.get_properties().name, self.get_properties().architecture)
    }
}

impl DeviceSlot {
    pub(super) fn new(
        number: usize,
        physical_device: &'static dyn PhysicalDevice,
        get_device_count: fn() -> usize,
    ) -> Self {
        Self {
            number,
            physical_device,
            uses_zero_copy: physical_device.uses_zero_copy(),
            environment: OnceBox::new(),
            loaded_generation: AtomicU64::new(0),
            lost_in_fork: AtomicBool::new(false),
            start_lock: BlockingMutex::new(()),
            images: LoadedImages::default(),
            get_device_count,
        }
    }

    pub fn get_properties(&self) -> &'static DeviceProperties {
        self.physical_device.get_properties()
    }

    /// Whether maps use the host's storage although the program does not require that.
    #[inline]
    pub fn uses_zero_copy(&self) -> bool {
        self.uses_zero_copy
    }

    /// The device's data environment, if it has started and still works.
    pub fn get_if_started(&'static self) -> Option<&'static DataEnvironment> {
        self.environment.get().filter(|_| !self.lost_in_fork.load(Ordering::Relaxed))
    }

    /// Starts the device and loads the images that it lacks.
    #[inline]
    pub fn ensure_initialized(&'static self) -> Result<&'static DataEnvironment> {
        match self.environment.get() {
            Some(environment) if self.loaded_generation.load(Ordering::Acquire) == registry::get_generation() => {
                Ok(environment)
            }
            _ => event::time_setup(|| self.load_pending_images()),
        }
    }

    #[cold]
    fn load_pending_images(&'static self) -> Result<&'static DataEnvironment> {
        if self.lost_in_fork.load(Ordering::Relaxed) {
            bail!("a GPU cannot be used in a child of fork(); call exec first, or offload only from the parent");
        }
        let generation = registry::get_generation();
        let unified = registry::requires_unified_memory() || self.uses_zero_copy();
        let (environment, was_started) = {
            let _starting = self.start_lock.lock();
            let was_started = self.environment.get().is_some();
            let start = || {
                Device::start_device(self.number, self.physical_device)
                    .map(|device| Box::new(DataEnvironment::new(device)))
            };
            (
                self.environment.get_or_try_init(start).map_err(|error| error.add_context("starting the device"))?,
                was_started,
            )
        };
        if !was_started {
            if unified && !self.get_properties().has_pageable_memory_access && !config::get_config().quiet {
                write_diagnostic(format_args!(
                    "offramp: warning: the program requires unified_shared_memory, but {self} cannot use pageable host \
                     memory (that needs HMM or ATS on NVIDIA, and HSA_XNACK=1 on AMD): a kernel that uses any but \
                     managed or pinned memory will fault"
                ));
            }
            event::emit_event(self.number, || Event::DeviceStarted);
        }
        if unified {
            environment.use_unified_memory();
        }
        for binary in registry::list_binaries() {
            self.images
                .load_binary(environment, &binary, (self.get_device_count)(), unified)
                .map_err(|error| error.add_context("loading the image"))?;
        }
        self.loaded_generation.store(generation, Ordering::Release);
        Ok(environment)
    }

    /// # Safety
    /// The result must not be used after the library that registered `key` is unregistered.
    #[inline(always)]
    pub unsafe fn find_kernel(&self, key: HostAddr) -> Result<&'static Kernel> {
        // SAFETY: the result's lifetime is bounded as `find_kernel` requires.
        unsafe { self.images.kernels.find_kernel(key) }
    }

    pub(super) fn run_destructors(&'static self, binary: &Arc<Binary>) -> Result<()> {
        let run = |_| self.images.run_destructors(binary).map_err(|error| error.add_context(self));
        self.get_if_started().map_or(Ok(()), run)
    }

    pub(super) fn unload_binary(&'static self, binary: &Arc<Binary>) -> Result<()> {
        self.run_destructors(binary)?;
        self.get_if_started().map_or(Ok(()), |environment| self.images.unload_binary(environment, binary))
    }

    pub(super) fn lock_for_fork(&'static self) -> AfterFork {
        let (starting, unlock_images) = (self.start_lock.lock(), self.images.lock_for_fork());
        let unlock_environment = self.environment.get().map(DataEnvironment::lock_for_fork);
        Box::new(move |in_child| {
            unlock_environment.into_iter().for_each(|unlock| unlock(in_child));
            if in_child && !self.get_properties().survives_fork() {
                self.lost_in_fork.store(true, Ordering::Relaxed);
                self.loaded_generation.store(0, Ordering::Relaxed);
            }
            unlock_images(in_child);
            drop(starting);
        })
    }
}
