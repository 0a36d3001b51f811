//! Makes driver calls with the right context current.

use super::api::{self, Status};
use super::{Context, ContextSwitch, Vendor};
use crate::error::Result;
use std::cell::Cell;
use std::ffi::CStr;

/// A vendor's driver, and one of its devices.
#[derive(Clone, Copy)]
pub struct Driver {
    pub vendor: &'static dyn Vendor,
    pub context: Context,
}

thread_local!(static LAST_ENTERED: Cell<Option<Context>> = const { Cell::new(None) });

/// Keeps a context current. Dropping it restores the program's own choice, if there was one.
#[must_use]
pub struct ContextGuard {
    vendor: &'static dyn Vendor,
    switch: ContextSwitch,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if let ContextSwitch::Temporary(previous) = self.switch {
            // This fails only if the program has destroyed that context, or the driver has shut down.
            let _ = self.vendor.set_current_context(previous);
        }
    }
}

impl Driver {
    pub fn get_api(&self) -> &'static api::Api {
        self.vendor.get_api()
    }

    /// Makes the device current for as long as the guard lives.
    pub fn enter_context(&self) -> Result<ContextGuard> {
        let switch = self.vendor.switch_context(self.context)?;
        LAST_ENTERED.set(Some(self.context));
        Ok(ContextGuard { vendor: self.vendor, switch })
    }

    /// Does work on a stream. Where the stream identifies its device, the current context is examined only if this
    /// thread last used another device, or after a failure, since a refused call has enqueued nothing.
    #[inline]
    pub fn call_on_stream(&self, name: &CStr, work: impl Fn() -> Status) -> Result<Status> {
        let status = if LAST_ENTERED.get() == Some(self.context) && self.vendor.has_device_bound_streams() {
            match work() {
                status @ (api::SUCCESS | api::NOT_READY) => return Ok(status),
                status => match self.enter_context() {
                    Ok(guard) if guard.switch != ContextSwitch::Unneeded => work(),
                    _ => status,
                },
            }
        } else {
            let _context = self.enter_context()?;
            work()
        };
        match status {
            api::SUCCESS | api::NOT_READY => Ok(status),
            _ => Err(api::make_driver_error(name, status, &self.vendor.get_error_string(status))),
        }
    }
}

/// [`Driver::call_on_stream`] for one function of the table. Needs an `unsafe` block around it.
macro_rules! on_stream {
    ($driver:expr, $field:ident $(, $argument:expr)* $(,)?) => {{
        let call = $driver.vendor.get_api().$field;
        $driver.call_on_stream(call.name, || (call.function)($($argument),*))
    }};
}
pub(super) use on_stream;
