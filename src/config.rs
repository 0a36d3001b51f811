//! Settings from the environment, read once.

use crate::error::{Result, abort_with_error};
use once_cell::race::OnceBox;
use std::path::PathBuf;

/// `OMP_TARGET_OFFLOAD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffloadPolicy {
    Default,
    Mandatory,
    Disabled,
}

/// Each field is described in `docs/settings.md`.
#[derive(Debug)]
pub struct Config {
    pub policy: OffloadPolicy,
    /// Used only while libomp, which owns this setting, is absent or has not started.
    pub default_device: i32,
    pub team_limit: Option<u32>,
    pub thread_limit: Option<u32>,
    pub info_flags: u32,
    pub device_debug: u32,
    /// libomp owns this setting too, and reports a bad value.
    pub thread_stack_size: usize,
    pub stack_size: Option<usize>,
    pub heap_size: Option<usize>,
    pub shared_memory_size: u32,
    pub max_cached_block_size: usize,
    pub cache_limit: Option<usize>,
    pub min_threads: u32,
    pub reuse_blocks: bool,
    pub always_attach: bool,
    pub apu_maps: Option<bool>,
    pub llvm_path: Option<PathBuf>,
    pub jit_cache_directory: Option<PathBuf>,
    pub jit_optimization_level: u32,
    pub quiet: bool,
    pub image_directory: PathBuf,
    pub is_async: bool,
}

pub fn get_config() -> &'static Config {
    static CONFIG: OnceBox<Config> = OnceBox::new();
    CONFIG.get_or_init(|| Box::new(Config::from_environment().unwrap_or_else(|error| abort_with_error(&error))))
}

struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    fn parse_variable<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(raw) = self.0(name).filter(|raw| !raw.trim().is_empty()) else { return Ok(None) };
        match parse(&raw.trim().to_ascii_lowercase()) {
            Some(value) => Ok(Some(value)),
            None => bail!("the setting {name}={raw:?} is not valid: expected {expected}"),
        }
    }

    fn read_integer<T: TryFrom<i64>>(&self, name: &str) -> Result<Option<T>> {
        self.parse_variable(name, "a whole number in range", |text| parse_integer(text)?.try_into().ok())
    }

    fn read_limit(&self, name: &str) -> Result<Option<u32>> {
        Ok(self.read_integer(name)?.filter(|&limit| limit > 0))
    }

    fn read_bit_mask(&self, name: &str) -> Result<u32> {
        let expected = "a bit mask such as 16, 0x3f or -1";
        Ok(self.parse_variable(name, expected, |text| Some(parse_integer(text)? as u32))?.unwrap_or(0))
    }

    fn read_size<T: TryFrom<usize>>(&self, name: &str) -> Result<Option<T>> {
        self.parse_variable(name, "a size in bytes such as 65536, 64K or 2G", |text| parse_size(text)?.try_into().ok())
    }

    fn read_path(&self, name: &str) -> Option<PathBuf> {
        self.0(name).filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    fn read_boolean(&self, name: &str) -> Result<Option<bool>> {
        self.parse_variable(name, "1, true, on or yes, or 0, false, off or no", |text| match text {
            "1" | "true" | "on" | "yes" => Some(true),
            "0" | "false" | "off" | "no" => Some(false),
            _ => None,
        })
    }
}

fn parse_integer(text: &str) -> Option<i64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| i64::from_str_radix(digits, 16).ok())
}

fn parse_size(text: &str) -> Option<usize> {
    if let Some(bytes) = parse_integer(text) {
        return bytes.try_into().ok();
    }
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let shift = match unit.trim_start() {
        "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

/// A size whose unit is K unless it has another.
fn parse_kilobytes(text: &str) -> Option<usize> {
    parse_size(&format!("{text}k")).or_else(|| parse_size(text))
}

impl Config {
    pub fn from_environment() -> Result<Config> {
        Self::from_lookup(&|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn from_lookup(environment: &dyn Fn(&str) -> Option<String>) -> Result<Config> {
        let source = Environment(environment);
        let policy =
            source.parse_variable("OMP_TARGET_OFFLOAD", "default, mandatory or disabled", |text| match text {
                "default" => Some(OffloadPolicy::Default),
                "mandatory" => Some(OffloadPolicy::Mandatory),
                "disabled" => Some(OffloadPolicy::Disabled),
                _ => None,
            })?;
        let team_limits = [source.read_limit("OMP_NUM_TEAMS")?, source.read_limit("OMP_TEAM_LIMIT")?];
        let stack_sizes = [
            source.parse_variable("OMP_STACKSIZE", "", parse_kilobytes),
            source.parse_variable("GOMP_STACKSIZE", "", parse_kilobytes),
            source.parse_variable("KMP_STACKSIZE", "", parse_size),
        ]
        .map(|size| size.ok().flatten());
        let user_cache = source.read_path("XDG_CACHE_HOME").or_else(|| Some(source.read_path("HOME")?.join(".cache")));
        let parse_level = |text: &str| text.parse().ok().filter(|&level| level <= 3);
        Ok(Config {
            policy: policy.unwrap_or(OffloadPolicy::Default),
            default_device: source.read_integer("OMP_DEFAULT_DEVICE")?.unwrap_or(0),
            team_limit: team_limits.into_iter().flatten().min(),
            thread_limit: source.read_limit("OMP_TEAMS_THREAD_LIMIT")?,
            info_flags: source.read_bit_mask("LIBOMPTARGET_INFO")?,
            device_debug: source.read_bit_mask("LIBOMPTARGET_DEVICE_RTL_DEBUG")?,
            thread_stack_size: stack_sizes.into_iter().flatten().max().unwrap_or(0),
            stack_size: source.read_size("LIBOMPTARGET_STACK_SIZE")?,
            heap_size: source.read_size("LIBOMPTARGET_HEAP_SIZE")?,
            shared_memory_size: source.read_size("LIBOMPTARGET_SHARED_MEMORY_SIZE")?.unwrap_or(0),
            max_cached_block_size: source.read_size("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD")?.unwrap_or(usize::MAX),
            cache_limit: source.read_size("OFFRAMP_CACHE_LIMIT")?,
            min_threads: source.read_limit("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT")?.unwrap_or(32),
            reuse_blocks: source.read_boolean("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT")?.unwrap_or(true),
            always_attach: source.read_boolean("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS")?.unwrap_or(false),
            image_directory: source.read_path("OFFRAMP_IMAGE_DIR").unwrap_or("/tmp".into()),
            apu_maps: source.read_boolean("OMPX_APU_MAPS")?,
            llvm_path: source.read_path("OFFRAMP_LLVM"),
            jit_cache_directory: source
                .read_path("OFFRAMP_JIT_CACHE")
                .or(user_cache.map(|root| root.join("offramp/jit"))),
            jit_optimization_level: source
                .parse_variable("LIBOMPTARGET_JIT_OPT_LEVEL", "0, 1, 2 or 3", parse_level)?
                .unwrap_or(3),
            quiet: source.read_boolean("OFFRAMP_QUIET")?.unwrap_or(false),
            is_async: source.read_boolean("OFFRAMP_ASYNC")?.unwrap_or(false),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_setting(name: &str, value: &str) -> Result<Config> {
        Config::from_lookup(&|variable| (variable == name).then(|| value.to_owned()))
    }

    #[test]
    fn case_spaces_and_units_are_accepted() {
        assert_eq!(parse_setting("OMP_TARGET_OFFLOAD", " Mandatory\r\n").unwrap().policy, OffloadPolicy::Mandatory);
        assert_eq!(parse_setting("OMP_TARGET_OFFLOAD", " ").unwrap().policy, OffloadPolicy::Default);
        assert_eq!(parse_setting("LIBOMPTARGET_INFO", "-1").unwrap().info_flags, u32::MAX);
        assert_eq!(parse_setting("LIBOMPTARGET_INFO", "0X1F").unwrap().info_flags, 31);
        assert_eq!(parse_setting("LIBOMPTARGET_HEAP_SIZE", "64 MiB").unwrap().heap_size, Some(64 << 20));
        for (value, bytes) in [("512", 512 << 10), ("64 M", 64 << 20), ("100b", 100), ("much", 0)] {
            assert_eq!(parse_setting("OMP_STACKSIZE", value).unwrap().thread_stack_size, bytes);
        }
        assert!(parse_setting("OFFRAMP_QUIET", "ON").unwrap().quiet);
    }

    #[test]
    fn a_bad_value_is_named() {
        for value in ["-4", "lots", "1.5G", "99999999999999999999", "9999999999999G"] {
            let message = parse_setting("LIBOMPTARGET_STACK_SIZE", value).unwrap_err().to_string();
            assert!(message.contains("LIBOMPTARGET_STACK_SIZE") && message.contains(value), "{message}");
        }
    }
}
