//! Optimizes bitcode and generates code, through LLVM's C API, which is stable from LLVM 17 on.

use super::installation::Installation;
use crate::error::Result;
use crate::image::BitcodeInfo;
use crate::os::loader::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

type Handle = *mut c_void;
type Text = *const c_char;

const SEVERITY_ERROR: c_int = 0;
const RELOCATION_PIC: c_int = 2;
const CODE_MODEL_DEFAULT: c_int = 0;
const ASSEMBLY_FILE: c_int = 0;
const OBJECT_FILE: c_int = 1;
const PTX_KERNEL_CONVENTION: c_uint = 71;
const AMDGPU_KERNEL_CONVENTION: c_uint = 91;

macro_rules! define_api {
    ($($field:ident = $name:literal($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            fn load(library: &Library) -> Result<Self> {
                // SAFETY: the types are those of LLVM's headers, and the library is never closed.
                unsafe { Ok(Self { $($field: require_function(library, $name)?,)* }) }
            }
        }
    };
}

define_api! {
    create_context = "ContextCreate"() -> Handle;
    dispose_context = "ContextDispose"(Handle);
    set_diagnostic_handler = "ContextSetDiagnosticHandler"(Handle, unsafe extern "C" fn(Handle, Handle), Handle);
    get_severity = "GetDiagInfoSeverity"(Handle) -> c_int;
    get_description = "GetDiagInfoDescription"(Handle) -> Text;
    dispose_message = "DisposeMessage"(Text);
    get_error_message = "GetErrorMessage"(Handle) -> Text;
    create_buffer = "CreateMemoryBufferWithMemoryRange"(*const u8, usize, Text, c_int) -> Handle;
    get_buffer_start = "GetBufferStart"(Handle) -> *const u8;
    get_buffer_size = "GetBufferSize"(Handle) -> usize;
    dispose_buffer = "DisposeMemoryBuffer"(Handle);
    parse_bitcode = "ParseBitcodeInContext2"(Handle, Handle, *mut Handle) -> c_int;
    get_target = "GetTargetFromTriple"(Text, *mut Handle, *mut Text) -> c_int;
    create_machine = "CreateTargetMachine"(Handle, Text, Text, Text, c_int, c_int, c_int) -> Handle;
    dispose_machine = "DisposeTargetMachine"(Handle);
    create_data_layout = "CreateTargetDataLayout"(Handle) -> Handle;
    set_data_layout = "SetModuleDataLayout"(Handle, Handle);
    dispose_data_layout = "DisposeTargetData"(Handle);
    get_first_function = "GetFirstFunction"(Handle) -> Handle;
    get_next_function = "GetNextFunction"(Handle) -> Handle;
    get_convention = "GetFunctionCallConv"(Handle) -> c_uint;
    set_convention = "SetFunctionCallConv"(Handle, c_uint);
    count_named_metadata = "GetNamedMetadataNumOperands"(Handle, Text) -> c_uint;
    get_named_metadata = "GetNamedMetadataOperands"(Handle, Text, *mut Handle);
    get_operand = "GetOperand"(Handle, c_uint) -> Handle;
    convert_to_metadata = "ValueAsMetadata"(Handle) -> Handle;
    create_string = "MDStringInContext2"(Handle, *const u8, usize) -> Handle;
    replace_operand = "ReplaceMDNodeOperandWith"(Handle, c_uint, Handle);
    create_pass_options = "CreatePassBuilderOptions"() -> Handle;
    dispose_pass_options = "DisposePassBuilderOptions"(Handle);
    run_passes = "RunPasses"(Handle, Text, Handle, Handle) -> Handle;
    emit_code = "TargetMachineEmitToMemoryBuffer"(Handle, Handle, c_int, *mut Text, *mut Handle) -> c_int;
}

/// # Safety
/// `F` must be the pointer type of the function `LLVM<name>`, and `library` must stay open.
unsafe fn require_function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: `F` is the function's type.
    unsafe { library.find_function(&make_c_string(format!("LLVM{name}"))?) }
        .ok_or_else(|| error!("the LLVM library lacks the function LLVM{name}"))
}

fn make_c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|cause| error!("{cause}"))
}

/// An object of LLVM's, and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each is constructed from a new object and its own `Dispose` function.
        unsafe { self.1(self.0) }
    }
}

pub struct Compiler {
    /// LLVM does not support being unloaded.
    library: ManuallyDrop<Library>,
    api: Api,
    major: u32,
}

/// Without a handler, LLVM ends the process on an error.
struct Diagnostics<'a> {
    api: &'a Api,
    errors: std::cell::RefCell<Vec<String>>,
}

impl Diagnostics<'_> {
    /// # Safety
    /// `diagnostic` must be LLVM's, and `context` must point to a live `Diagnostics`.
    unsafe extern "C" fn record_diagnostic(diagnostic: Handle, context: Handle) {
        // SAFETY: both pointers are valid, and the description is a new message.
        unsafe {
            let this = &*context.cast::<Diagnostics>();
            if (this.api.get_severity)(diagnostic) == SEVERITY_ERROR {
                this.errors.borrow_mut().push(this.api.take_message((this.api.get_description)(diagnostic)));
            }
        }
    }

    fn check_errors(&self, has_failed: bool) -> Result<()> {
        let errors = self.errors.borrow();
        if has_failed || !errors.is_empty() { bail!("LLVM reports: {}", errors.join("; ")) } else { Ok(()) }
    }
}

impl Api {
    /// # Safety
    /// `message` must be a string that LLVM allocated for the caller.
    unsafe fn take_message(&self, message: Text) -> String {
        // SAFETY: `message` is a C string that nothing else frees.
        unsafe {
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            (self.dispose_message)(message);
            text
        }
    }

    /// # Safety
    /// `module` must be a live module of `context`.
    unsafe fn rename_module_flag(&self, context: Handle, module: Handle, from: &str, to: &str) {
        // SAFETY: the handles are live, `flags` has the length that LLVM fills, and each flag has three operands.
        unsafe {
            let [from, to] = [from, to].map(|name| (self.create_string)(context, name.as_ptr(), name.len()));
            let list = c"llvm.module.flags".as_ptr();
            let mut flags = vec![null_mut(); (self.count_named_metadata)(module, list) as usize];
            (self.get_named_metadata)(module, list, flags.as_mut_ptr());
            for flag in flags {
                if (self.convert_to_metadata)((self.get_operand)(flag, 1)) == from {
                    (self.replace_operand)(flag, 1, to);
                }
            }
        }
    }

    /// Clang 19 annotates AMD kernels like NVIDIA's, and a later bitcode reader changes their calling convention.
    ///
    /// # Safety
    /// `module` must be a live module.
    unsafe fn restore_amd_kernels(&self, module: Handle) {
        // SAFETY: the functions belong to `module`.
        unsafe {
            let mut function = (self.get_first_function)(module);
            while !function.is_null() {
                if (self.get_convention)(function) == PTX_KERNEL_CONVENTION {
                    (self.set_convention)(function, AMDGPU_KERNEL_CONVENTION);
                }
                function = (self.get_next_function)(function);
            }
        }
    }
}

impl Compiler {
    pub fn load(installation: &Installation) -> Result<Self> {
        let library = ManuallyDrop::new(Library::open(&make_c_string(installation.library.as_os_str().as_bytes())?)?);
        let api = Api::load(&library).map_err(|error| error.add_context(installation.library.display()))?;
        Ok(Self { library, api, major: installation.major })
    }

    fn create_target_machine(&self, info: &BitcodeInfo, backend: &str, level: u32) -> Result<Owned> {
        static TARGET_REGISTRY: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let mut initializers = Vec::<unsafe extern "C" fn()>::new();
        // The parser is for inline assembly, which NVPTX copies as it is.
        let parts = ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"];
        for part in &parts[..parts.len() - usize::from(backend == "NVPTX")] {
            // SAFETY: these functions take and return nothing.
            initializers.push(unsafe { require_function(&self.library, &format!("Initialize{backend}{part}")) }?);
        }
        let [triple, processor, features] =
            [&info.triple, &info.processor, &info.features].map(|text| make_c_string(text.as_str()));
        let (triple, processor, features) = (triple?, processor?, features?);
        let (api, mut target, mut message) = (&self.api, null_mut(), std::ptr::null());
        let _registry = TARGET_REGISTRY.lock();
        // SAFETY: the strings outlive the calls, and no other thread of ours changes LLVM's registry of targets.
        unsafe {
            initializers.iter().for_each(|initialize| initialize());
            if (api.get_target)(triple.as_ptr(), &mut target, &mut message) != 0 {
                bail!("LLVM {} reports: {}", self.major, api.take_message(message));
            }
            let machine = (api.create_machine)(
                target,
                triple.as_ptr(),
                processor.as_ptr(),
                features.as_ptr(),
                level as c_int,
                RELOCATION_PIC,
                CODE_MODEL_DEFAULT,
            );
            Ok(Owned(machine, api.dispose_machine))
        }
    }

    /// Returns PTX for NVIDIA, and otherwise a relocatable ELF object.
    pub fn compile_bitcode(&self, bitcode: &[u8], info: &BitcodeInfo, level: u32) -> Result<Vec<u8>> {
        let (backend, file_type) = match info.triple.as_str() {
            triple if triple.starts_with("nvptx") => ("NVPTX", ASSEMBLY_FILE),
            triple if triple.starts_with("x86_64") => ("X86", OBJECT_FILE),
            _ => ("AMDGPU", OBJECT_FILE),
        };
        let (api, machine) = (&self.api, self.create_target_machine(info, backend, level)?);
        let diagnostics = Diagnostics { api, errors: Vec::new().into() };
        let pipeline = make_c_string(format!("default<O{level}>"))?;
        // SAFETY: `bitcode` and `diagnostics` outlive the context, which owns the module. Each result is checked
        // before its output is used.
        unsafe {
            let input = (api.create_buffer)(bitcode.as_ptr(), bitcode.len(), c"image".as_ptr(), 0);
            let (input, context) =
                (Owned(input, api.dispose_buffer), Owned((api.create_context)(), api.dispose_context));
            let handler_context = std::ptr::from_ref(&diagnostics).cast_mut().cast();
            (api.set_diagnostic_handler)(context.0, Diagnostics::record_diagnostic, handler_context);
            let mut module = null_mut();
            diagnostics.check_errors((api.parse_bitcode)(context.0, input.0, &mut module) != 0)?;
            (api.set_data_layout)(module, Owned((api.create_data_layout)(machine.0), api.dispose_data_layout).0);
            if backend == "AMDGPU" {
                api.restore_amd_kernels(module);
            }
            // The OpenMP passes run only with this flag, and know only the device runtime of their own release.
            if self.major != info.llvm_major {
                api.rename_module_flag(context.0, module, "openmp", "hidden-openmp");
            }
            let options = Owned((api.create_pass_options)(), api.dispose_pass_options);
            let error = (api.run_passes)(module, pipeline.as_ptr(), machine.0, options.0);
            if !error.is_null() {
                bail!("LLVM reports: {}", CStr::from_ptr((api.get_error_message)(error)).to_string_lossy());
            }
            api.rename_module_flag(context.0, module, "hidden-openmp", "openmp");
            let (mut output, mut message) = (null_mut(), std::ptr::null());
            if (api.emit_code)(machine.0, module, file_type, &mut message, &mut output) != 0 {
                bail!("LLVM reports: {}", api.take_message(message));
            }
            let output = Owned(output, api.dispose_buffer);
            diagnostics.check_errors(false)?;
            Ok(std::slice::from_raw_parts((api.get_buffer_start)(output.0), (api.get_buffer_size)(output.0)).to_vec())
        }
    }
}
