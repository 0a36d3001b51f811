//! Writes a GPU image's counters for profile-guided optimization, through the program's profile runtime.

use super::Program;
use super::host_functions::find_host_function;
use crate::error::Result;
use std::ffi::{CString, c_char, c_int};

/// The size of `__llvm_profile_data`, and the offset in it of the distance to the function's counters.
const RECORD_BYTES: usize = 64;
const COUNTER_DISTANCE_OFFSET: usize = 16;
/// The raw format of LLVM 18 to 22, for an image that does not state its own.
const DEFAULT_FORMAT_VERSION: u64 = 10;

/// The triple; the bounds of the records, the counters and the names; and the format's version.
type WriteProfile = unsafe extern "C" fn(
    *const c_char,
    *const u8,
    *const u8,
    *const u8,
    *const u8,
    *const u8,
    *const u8,
    &u64,
) -> c_int;

impl Program {
    pub(super) fn write_profile_counters(&self) -> Result<()> {
        let Some(triple) = self.image.architecture.get_gpu_triple() else { return Ok(()) };
        let records = self.image.find_names_with_prefix("__profd_");
        if records.is_empty() && self.image.find_symbol(b"__llvm_profile_sections").is_none() {
            return Ok(());
        }
        if records.is_empty() || self.image.get_clang_major().is_some_and(|major| major > 22) {
            bail!("their layout is known only up to clang 22");
        }
        // SAFETY: this is its type up to LLVM 22.
        let Some(write) = (unsafe { find_host_function::<WriteProfile>(c"__llvm_write_custom_profile") }) else {
            bail!("the program lacks __llvm_write_custom_profile: link it with clang 21's profile runtime or later");
        };
        // The file stores the distances between the parts, so they share one buffer.
        let (mut bytes, mut counter_offsets) = (Vec::new(), Vec::new());
        for record in &records {
            counter_offsets.push(bytes.len() as i64);
            bytes.extend(self.require_variable_bytes(&record.replacen("__profd_", "__profc_", 1))?);
        }
        let records_offset = bytes.len();
        for (name, counter_offset) in records.iter().zip(counter_offsets) {
            let mut record = self.require_variable_bytes(name)?;
            if record.len() != RECORD_BYTES {
                bail!("{name} has {} bytes, and {RECORD_BYTES} are expected", record.len());
            }
            record[COUNTER_DISTANCE_OFFSET..][..8]
                .copy_from_slice(&(counter_offset - bytes.len() as i64).to_le_bytes());
            bytes.extend(record);
        }
        let names_offset = bytes.len();
        bytes.extend(self.require_variable_bytes("__llvm_prf_nm")?);
        let version = self.read_variable_bytes("__llvm_profile_raw_version")?;
        let version =
            version.and_then(|bytes| bytes.try_into().ok()).map_or(DEFAULT_FORMAT_VERSION, u64::from_le_bytes);
        let [counters, records, names, end] =
            [0, records_offset, names_offset, bytes.len()].map(|offset| bytes[offset..].as_ptr());
        // SAFETY: the bounds lie in `bytes`, which the runtime only reads.
        match unsafe { write(triple.as_ptr(), records, names, counters, records, names, end, &version) } {
            0 => Ok(()),
            status => bail!("__llvm_write_custom_profile returned {status}"),
        }
    }

    fn read_variable_bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(global) = self.module.find_global(&CString::new(name).expect("no NUL"))? else { return Ok(None) };
        let mut bytes = vec![0; global.size];
        self.as_access().read_bytes(global, &mut bytes).map(|()| Some(bytes))
    }

    fn require_variable_bytes(&self, name: &str) -> Result<Vec<u8>> {
        self.read_variable_bytes(name)?.ok_or_else(|| error!("the image has no variable {name}"))
    }
}
