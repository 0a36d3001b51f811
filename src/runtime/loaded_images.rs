//! The registered images that one device has loaded, from loading to unloading.

use super::kernel_table::KernelTable;
use super::registry::Binary;
use crate::backend::jit;
use crate::device::Program;
use crate::error::{ErrorKind, Result};
use crate::event::{self, Event, MappedRange};
use crate::image::Image;
use crate::mapping::DataEnvironment;
use crate::os::exit::ExitWatch;
use crate::os::fork::AfterFork;
use crate::os::sync::BlockingMutex;
use std::sync::Arc;
use std::sync::atomic::Ordering;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Loaded,
    Running,
    Destructed,
}

struct LoadedImage {
    binary: Arc<Binary>,
    program: Arc<Program>,
    variables: Vec<MappedRange>,
    /// On a CPU device: pairs of a host and a device address.
    indirect_calls: Vec<[usize; 2]>,
    stage: Stage,
    _exit_watch: ExitWatch,
}

#[derive(Default)]
pub struct LoadedImages {
    /// Never held across `dlopen` or `dlclose`, since a thread inside one of those may be waiting for it.
    images: BlockingMutex<Vec<LoadedImage>>,
    pub kernels: KernelTable,
}

impl LoadedImages {
    /// Loads the image of `binary` that suits the device, unless there is none or it is loaded already.
    pub fn load_binary(
        &self,
        environment: &'static DataEnvironment,
        binary: &Arc<Binary>,
        device_count: usize,
        unified_memory: bool,
    ) -> Result<()> {
        let device = &environment.device;
        let Some(image) = binary.select_image(&device.properties.architecture) else { return Ok(()) };
        let image = &self.compile_if_needed(binary, image)?;
        let program = {
            let mut images = self.images.lock();
            match images.iter().find(|loaded| Arc::ptr_eq(&loaded.binary, binary)) {
                Some(loaded) if loaded.stage == Stage::Loaded => loaded.program.clone(),
                Some(_) => return Ok(()),
                // Unregistering takes the same lock, so the image's bytes stay for as long as it is held.
                None if !binary.registered.load(Ordering::SeqCst) => return Ok(()),
                None => {
                    let program = Arc::new(Program::load_image(device, &binary.source, image)?);
                    images.push(LoadedImage {
                        binary: binary.clone(),
                        program: program.clone(),
                        variables: Vec::new(),
                        indirect_calls: Vec::new(),
                        stage: Stage::Loaded,
                        _exit_watch: ExitWatch::new(),
                    });
                    program
                }
            }
        };
        program.link_module()?;
        let mut images = self.images.lock();
        let is_waiting =
            |loaded: &&mut LoadedImage| Arc::ptr_eq(&loaded.program, &program) && loaded.stage == Stage::Loaded;
        if let Some(loaded) = images.iter_mut().find(is_waiting) {
            loaded.variables = program.initialize_image(device_count, unified_memory)?;
            loaded.variables.iter().for_each(|&variable| environment.add_variable(variable));
            loaded.stage = Stage::Running;
            let variables = loaded.variables.clone();
            if !device.properties.has_device_runtime() {
                loaded.indirect_calls = program.build_indirect_call_table()?;
                publish_indirect_calls(device.number, &images);
            }
            self.kernels.add_program(&program);
            drop(images);
            event::emit_event(device.number, || Event::ImageLoaded { image: image.bytes, variables: &variables });
        }
        Ok(())
    }

    /// Bitcode is compiled with no lock held, and from a copy, since its library may be closed meanwhile.
    fn compile_if_needed(&self, binary: &Arc<Binary>, image: &Arc<Image<'static>>) -> Result<Arc<Image<'static>>> {
        let Some(info) = &image.bitcode else { return Ok(image.clone()) };
        let images = self.images.lock();
        if let Some(loaded) = images.iter().find(|loaded| Arc::ptr_eq(&loaded.binary, binary)) {
            return Ok(loaded.program.image.clone());
        }
        let bitcode = binary.registered.load(Ordering::SeqCst).then(|| image.bytes.to_vec());
        drop(images);
        bitcode.map_or_else(|| Ok(image.clone()), |bitcode| jit::compile_image(&bitcode, info))
    }

    /// Runs the device destructors of `binary`, once, and leaves it loaded.
    pub fn run_destructors(&self, binary: &Arc<Binary>) -> Result<()> {
        let mut images = self.images.lock();
        let is_running =
            |loaded: &&mut LoadedImage| Arc::ptr_eq(&loaded.binary, binary) && loaded.stage == Stage::Running;
        let Some(loaded) = images.iter_mut().find(is_running) else { return Ok(()) };
        loaded.stage = Stage::Destructed;
        loaded
            .program
            .run_destructors()
            .or_else(|error| if error.kind() == ErrorKind::ShutDown { Ok(()) } else { Err(error) })
    }

    pub fn unload_binary(&self, environment: &DataEnvironment, binary: &Arc<Binary>) -> Result<()> {
        let (mut images, device_number) = (self.images.lock(), environment.device.number);
        let Some(index) = images.iter().position(|loaded| Arc::ptr_eq(&loaded.binary, binary)) else { return Ok(()) };
        let loaded = images.remove(index);
        if !loaded.indirect_calls.is_empty() {
            publish_indirect_calls(device_number, &images);
        }
        self.kernels.remove_program(&loaded.program);
        // A variable that another library lists too moves to that library's image.
        loaded.variables.iter().for_each(|&variable| environment.remove_variable(variable));
        let is_shared = |variable: &&MappedRange| loaded.variables.iter().any(|removed| removed.host == variable.host);
        let other_variables = images.iter().flat_map(|other| &other.variables);
        other_variables.filter(is_shared).for_each(|&variable| environment.add_variable(variable));
        drop(images);
        let (image, variables) = (loaded.program.image.bytes, &loaded.variables);
        event::emit_event(device_number, || Event::ImageUnloading { image, variables });
        // The library's own data is about to be unmapped, and a reload may get the same addresses.
        if binary.is_library() { environment.unmap_within(&binary.extent) } else { Ok(()) }
    }

    pub fn lock_for_fork(&'static self) -> AfterFork {
        let (images, unlock_kernels) = (self.images.lock(), self.kernels.lock_for_fork());
        Box::new(move |in_child| {
            unlock_kernels(in_child);
            drop(images);
        })
    }
}

fn publish_indirect_calls(device_number: usize, images: &[LoadedImage]) {
    let pairs = images.iter().flat_map(|loaded| &loaded.indirect_calls).copied().collect();
    crate::backend::host::indirect::set_table(device_number, pairs);
}
