//! Registering device code.

use super::unwrap_or_abort;
use crate::abi::BinaryDescriptor;
use crate::error;
use crate::runtime::{devices, registry};

/// Makes the images and entries of an executable or library known. They must stay valid until it is unregistered.
///
/// # Safety
/// `descriptor` must be null, or stay valid with its images and entries until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_lib(descriptor: *const BinaryDescriptor) {
    // SAFETY: `descriptor` is null or stays valid until it is unregistered.
    unsafe {
        __tgt_rtl_init();
        let result = crate::event::time_setup(|| crate::runtime::registration::register_binary(descriptor));
        unwrap_or_abort("registering device images", result);
    }
    crate::tools::check::hook_new_objects();
}

/// Unloads the images from every device, unless the process is exiting.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_unregister_lib(descriptor: *const BinaryDescriptor) {
    unwrap_or_abort("unregistering device images", crate::runtime::registration::unregister_binary(descriptor));
}

/// Reports a translation unit's `OMPTARGET_REQUIRES_*` bits. Clang 19 and later use an entry instead.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_register_requires(flags: i64) {
    unwrap_or_abort("registering requirements", registry::add_requirements(flags as u32));
}

/// Reads the settings and starts the tools. Registration does this too.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_init() {
    static HOOKED: std::sync::Once = std::sync::Once::new();
    HOOKED.call_once(|| {
        std::panic::set_hook(Box::new(|panic| error::abort_with_error(&error!("a bug in offramp: {panic}"))))
    });
    crate::tools::start_tools();
}

/// Has no effect: the runtime stays usable until the process ends.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_deinit() {}

/// Starts every device now, and not at its first use.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_init_all_rtls() {
    unwrap_or_abort(
        "__tgt_init_all_rtls",
        devices::iter_devices()
            .try_for_each(|slot| slot.ensure_initialized().map(drop).map_err(|error| error.add_context(slot))),
    );
}
