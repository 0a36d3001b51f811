//! What the runtime tells an image about its device: the device environment and the indirect call table.

use super::Program;
use crate::abi::{DeviceEnvironment, EntryKind};
use crate::address::WORD_SIZE;
use crate::backend::DeviceAccess;
use crate::config;
use crate::error::Result;

impl Program {
    pub(super) fn write_environment(&self, device_count: usize) -> Result<()> {
        let Some(global) = self.module.find_global(c"__omp_rtl_device_environment")? else { return Ok(()) };
        let (config, limits, table) =
            (config::get_config(), &self.device.properties.limits, self.build_indirect_call_table()?);
        let environment = DeviceEnvironment {
            debug_kind: config.device_debug,
            num_devices: device_count as u32,
            device_num: self.device.number as u32,
            dynamic_shared_bytes: config.shared_memory_size,
            clock_frequency: limits.clock_hertz,
            indirect_call_table: self.as_access().upload_table(&table)?.0 as u64,
            indirect_call_table_size: table.len() as u64,
            hardware_parallelism: limits.resident_warps.into(),
        };
        self.write_bytes(global, bytemuck::bytes_of(&environment))
    }

    /// Pairs of a host and a device address, in order: one for a function, one for each slot of a vtable.
    pub fn build_indirect_call_table(&self) -> Result<Vec<[usize; 2]>> {
        let mut table = Vec::new();
        for entry in self.iter_entries(EntryKind::Indirect).chain(self.iter_entries(EntryKind::Vtable)) {
            let device: usize = self.as_access().read_global(self.find_entry_global(entry)?)?;
            table.extend((0..entry.size).step_by(WORD_SIZE).map(|offset| [entry.address.0 + offset, device + offset]));
        }
        table.sort_unstable();
        table.dedup();
        Ok(table)
    }
}
