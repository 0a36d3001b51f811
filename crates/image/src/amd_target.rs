//! AMD target IDs, and which devices run an image built for one.

use std::fmt;

/// The processors that run each generic target.
const GENERIC_TARGETS: [(&str, &[&str]); 7] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx940", "gfx941", "gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    ("gfx11-generic", &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
    ("gfx12-5-generic", &["gfx1250", "gfx1251"]),
];

/// A target ID such as `gfx90a:sramecc+:xnack-`. A feature that is `None` suits either setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmdTarget {
    processor: String,
    sramecc: Option<bool>,
    xnack: Option<bool>,
}

impl AmdTarget {
    pub fn from_target_id(id: &str) -> Self {
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        let feature = |name| parts.clone().find_map(|part| part.strip_prefix(name)).map(|sign| sign == "+");
        Self { processor, sramecc: feature("sramecc"), xnack: feature("xnack") }
    }

    /// From a code object's `amdhsa.target`: the four fields of a triple, of which the last is empty before clang 23,
    /// and then the target ID.
    pub(super) fn from_metadata(triple_and_id: &str) -> Option<Self> {
        triple_and_id.splitn(5, '-').nth(4).map(Self::from_target_id)
    }

    /// From LLVM's `target-cpu` and `target-features`, such as `gfx90a` and `+dpp,-xnack`.
    pub(super) fn from_llvm_attributes(processor: &str, features: &str) -> Self {
        let feature = |name| features.split(',').find_map(|part| part.strip_suffix(name)).map(|sign| sign == "+");
        Self { processor: processor.into(), sramecc: feature("sramecc"), xnack: feature("xnack") }
    }

    pub(super) fn is_compatible_with(&self, device: &AmdTarget) -> bool {
        let matches = |image: Option<bool>, device: Option<bool>| image.is_none() || image == device;
        let is_in_family = || {
            GENERIC_TARGETS.iter().any(|(name, family)| *name == self.processor && family.contains(&&*device.processor))
        };
        (self.processor == device.processor || is_in_family())
            && matches(self.sramecc, device.sramecc)
            && matches(self.xnack, device.xnack)
    }

    /// Higher for a target that fewer devices run: first by processor, then by features.
    pub(super) fn get_specificity(&self) -> (u32, u32) {
        ((!self.processor.ends_with("-generic")).into(), [self.sramecc, self.xnack].iter().flatten().count() as u32)
    }
}

impl fmt::Display for AmdTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (name, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            setting.map_or(Ok(()), |on| write!(f, ":{name}{}", if on { '+' } else { '-' }))?;
        }
        Ok(())
    }
}
