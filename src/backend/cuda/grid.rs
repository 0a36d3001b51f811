//! Clusters, cooperative launches and tensor maps. These have run only on the simulated driver.

use super::Cuda;
use crate::abi::TensorMap;
use crate::address::DeviceAddr;
use crate::backend::gpu::api::{Handle, call};
use crate::backend::gpu::{Vendor, get_device_attribute};
use crate::backend::{EncodedTensorMap, Feature, LaunchConfig, LaunchDimensions};
use crate::error::Result;
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig};
use std::ffi::c_int;

fn make_launch_attribute(id: CUlaunchAttributeID, numbers: [u32; 3]) -> CUlaunchAttribute {
    let mut words = [0; 16];
    words[..3].copy_from_slice(&numbers);
    // SAFETY: the value is a union of plain data, whose members all start at its first byte.
    let value = unsafe { std::mem::transmute::<[u32; 16], CUlaunchAttributeValue>(words) };
    CUlaunchAttribute { id, pad: [0; 4], value }
}

fn list_launch_attributes(config: &LaunchConfig) -> smallvec::SmallVec<CUlaunchAttribute, 2> {
    let attributes = [
        (config.has_clusters(), CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, config.cluster),
        (config.cooperative, CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]),
    ];
    let applicable = attributes.into_iter().filter(|&(applies, ..)| applies);
    applicable.map(|(_, id, numbers)| make_launch_attribute(id, numbers)).collect()
}

impl Cuda {
    /// # Safety
    /// `node` must be a kernel node of a live graph.
    pub(super) unsafe fn set_kernel_node_attributes(&self, node: Handle, config: &LaunchConfig) -> Result<()> {
        list_launch_attributes(config).iter().try_for_each(|attribute| {
            let set = self.vendor_api.set_node_attribute.require_symbol()?;
            // SAFETY: the node is live, and the driver copies the value.
            unsafe { call!(self, set, node, attribute.id as c_int, &attribute.value) }
        })
    }

    pub(super) fn has_feature(&self, device: c_int, feature: Feature) -> bool {
        let launches = self.vendor_api.launch_with_attributes.function.is_some();
        let (attribute, callable) = match feature {
            Feature::CooperativeLaunch => (CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, launches),
            Feature::Clusters => (CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, launches),
            Feature::TensorMaps => {
                (CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, self.vendor_api.encode_tensor_map.function.is_some())
            }
        };
        callable && get_device_attribute(self, device, attribute as c_int).is_ok_and(|value| value != 0)
    }

    /// # Safety
    /// `stream` and `kernel` must be live handles, and `arguments` must suit `kernel`.
    pub(super) unsafe fn launch_with_attributes(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: &LaunchConfig,
        arguments: *mut Handle,
    ) -> Result<()> {
        let mut attributes = list_launch_attributes(grid);
        let LaunchDimensions { grid, block, shared_bytes } = grid.dimensions;
        let config = CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared_bytes,
            hStream: stream.cast(),
            numAttrs: attributes.len() as u32,
            attrs: attributes.as_mut_ptr(),
        };
        let launch = self.vendor_api.launch_with_attributes.require_symbol()?;
        // SAFETY: the handles are live, `arguments` suit `kernel`, and the attributes outlive the call.
        unsafe { call!(self, launch, &config, kernel, arguments, std::ptr::null_mut()) }
    }

    pub(super) fn encode_tiled_tensor_map(&self, map: &TensorMap, address: DeviceAddr) -> Result<EncodedTensorMap> {
        let (mut encoded, steps) = (EncodedTensorMap([0; _]), map.element_strides.map(|step| step.max(1)));
        // SAFETY: the arrays are long enough for any rank that the driver accepts, and it writes one tensor map.
        unsafe {
            call!(
                self,
                self.vendor_api.encode_tensor_map.require_symbol()?,
                &mut encoded,
                map.data_type,
                map.rank,
                address.0,
                map.dimensions.as_ptr(),
                map.strides.as_ptr(),
                map.tile.as_ptr(),
                steps.as_ptr(),
                map.interleave,
                map.swizzle,
                map.l2_promotion,
                map.out_of_bounds_fill,
            )
        }?;
        Ok(encoded)
    }
}
