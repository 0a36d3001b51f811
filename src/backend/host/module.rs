//! One device's private copy of a CPU image.

use super::image_file::ImageFile;
use super::indirect;
use super::openmp::{self, Bindings, DEVICE_COUNT};
use crate::address::{DeviceAddr, WORD_SIZE};
use crate::backend::{Function, Global, Module};
use crate::error::Result;
use crate::image::{Image, SymbolKind};
use crate::os::imports;
use crate::os::loader::Library;
use crate::os::sync::BlockingMutex;
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Once};

pub struct SharedObject {
    image: Arc<Image<'static>>,
    device_number: usize,
    bindings: Bindings,
    /// Released once the library is open, so that no descriptor stays.
    file: BlockingMutex<Option<Arc<ImageFile>>>,
    library: OnceBox<Library>,
    /// The addresses of `.init_array` in the file. The loader does not run it, since the imports are rebound first.
    constructors: Range<usize>,
    initialization: Once,
}

impl SharedObject {
    pub fn new(image: &Arc<Image<'static>>, device_number: usize) -> Result<Self> {
        let (bytes, constructors) = image.copy_without_constructors()?;
        let file = ImageFile::create(&bytes)
            .map_err(|error| error!("cannot copy the image of {} bytes to a file: {error}", bytes.len()))?;
        Ok(Self {
            image: image.clone(),
            device_number,
            bindings: Bindings::new(image.elf.as_ref().map_or(&[], |elf| &elf.imports), device_number % DEVICE_COUNT),
            file: BlockingMutex::new(Some(Arc::new(file))),
            library: OnceBox::new(),
            constructors,
            initialization: Once::new(),
        })
    }

    fn get_library(&self) -> &Library {
        self.library.get().expect("the module is linked")
    }

    /// Reads the image's own symbol table, since `dlsym` would take the loader's lock.
    fn find_symbol_address(&self, name: &CStr, kind: SymbolKind) -> Option<(usize, usize)> {
        let symbol = self.image.find_symbol(name.to_bytes()).filter(|symbol| symbol.kind == kind)?;
        Some((self.get_library().get_load_bias().wrapping_add(symbol.value), symbol.size))
    }

    /// libomp answers the device routines for the host. Binding them for each copy makes them right on every thread that
    /// runs the copy's code, at no cost to a launch.
    fn find_replacement(&self, name: &[u8]) -> Option<usize> {
        match name {
            b"omp_get_device_num" | b"omp_get_device_num_" => {
                Some(get_device_number_routine(self.device_number) as usize)
            }
            b"omp_is_initial_device" | b"omp_is_initial_device_" => Some(is_initial_device as *const () as usize),
            indirect::LOOKUP_ROUTINE => Some(indirect::get_lookup_routine(self.device_number)),
            _ => self.bindings.find_replacement(name),
        }
    }

    fn bind_and_construct(&self) {
        let library = self.get_library();
        // SAFETY: the library is open, and each replacement has the signature of the routine that it is named for.
        unsafe { imports::rebind_object(library.get_dynamic_section(), |name| self.find_replacement(name)) };
        openmp::run_as_initial_task(u32::MAX, || {
            for offset in self.constructors.clone().step_by(WORD_SIZE) {
                // SAFETY: the loader has relocated the array, whose entries are functions that need no arguments.
                unsafe { (*(library.get_load_bias().wrapping_add(offset) as *const extern "C" fn()))() };
            }
        });
    }
}

impl Module for SharedObject {
    fn link_module(&self) -> Result<()> {
        let file = self.file.lock().clone();
        if let Some(file) = file {
            // Racing threads get references to one object.
            self.library.get_or_try_init(|| Library::open(&file.path).map(Box::new))?;
            self.bindings.load_libomp();
            *self.file.lock() = None;
        }
        self.initialization.call_once(|| self.bind_and_construct());
        Ok(())
    }

    fn find_function(&self, name: &CStr) -> Result<Option<Function>> {
        let function =
            |(handle, _)| Function { handle, max_threads: u32::MAX, static_shared_bytes: 0, parameter_bytes: None };
        Ok(self.find_symbol_address(name, SymbolKind::Function).map(function))
    }

    fn find_global(&self, name: &CStr) -> Result<Option<Global>> {
        Ok(self
            .find_symbol_address(name, SymbolKind::Object)
            .map(|(address, size)| Global { address: DeviceAddr(address), size }))
    }
}

extern "C" fn is_initial_device() -> i32 {
    0
}

/// The CPU devices have consecutive numbers, so the remainder tells them apart.
fn get_device_number_routine(number: usize) -> extern "C" fn() -> i32 {
    static NUMBERS: [AtomicI32; DEVICE_COUNT] = [const { AtomicI32::new(0) }; _];
    extern "C" fn get_device_number<const SLOT: usize>() -> i32 {
        NUMBERS[SLOT].load(Relaxed)
    }
    let routines: [extern "C" fn() -> i32; DEVICE_COUNT] =
        [get_device_number::<0>, get_device_number::<1>, get_device_number::<2>, get_device_number::<3>];
    NUMBERS[number % DEVICE_COUNT].store(number as i32, Relaxed);
    routines[number % DEVICE_COUNT]
}
