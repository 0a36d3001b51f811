//! What the library tells `offramp info`, and what `--json` prints.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Answer = Result<Report, String>;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub back_ends: Vec<BackEnd>,
    /// The program and those of its libraries that hold device code.
    pub binaries: Vec<Binary>,
    /// The devices as the program would see them.
    pub numbered_devices: Vec<NumberedDevice>,
    pub default_device: i32,
    /// The program or one of `binaries` can load more device code, or start another program.
    pub loads_code: bool,
}

#[derive(Serialize, Deserialize)]
pub struct BackEnd {
    pub name: String,
    pub devices: Vec<Device>,
    pub absent_because: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub architecture: String,
    pub memory_bytes: u64,
    pub uid: String,
    pub reaches_host_memory: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NumberedDevice {
    pub number: usize,
    pub back_end: String,
    #[serde(flatten)]
    pub device: Device,
}

#[derive(Serialize, Deserialize)]
pub struct Binary {
    pub path: String,
    pub compilers: Vec<String>,
    pub linked_runtime: Option<String>,
    /// 32 up to clang 19, and 56 since. `None` if the table is empty.
    pub entry_bytes: Option<usize>,
    pub requires_unified_shared_memory: bool,
    pub kernels: Vec<String>,
    /// By symbol: `file:line`, for kernels that were built with debug information.
    pub kernel_locations: BTreeMap<String, String>,
    pub variables: Vec<String>,
    pub images: Vec<DeviceCode>,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceCode {
    pub architecture: String,
    pub bytes: u64,
    /// Device numbers.
    pub runs_on: Vec<usize>,
    pub unused_because: Option<String>,
}
