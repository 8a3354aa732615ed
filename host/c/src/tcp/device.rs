use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;

use super::options::{self, RawOptions};
use crate::Out;
use crate::error::{NULL, count, status};
use crate::log;

/// Its queues share it, so they may be closed after it.
pub type Device = Arc<shunt_transport::Device>;

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_device_open(
    interface: *const c_char,
    options: *const RawOptions,
    device: Out<Box<Device>>,
) -> c_int {
    status(|| {
        let device = device.filter(|_| !interface.is_null()).ok_or(NULL)?;
        // SAFETY: the header asks for a string, and for options of the size that they state.
        let (interface, options) = unsafe { (CStr::from_ptr(interface), options::read(options)?) };
        log::start();
        let opened = shunt_transport::Device::open(&interface.to_string_lossy(), options)?;
        device.write(Box::new(opened.into()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_device_close(device: Option<Box<Device>>) -> c_int {
    status(|| device.map(drop).ok_or(NULL))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_device_queues(device: Option<&Device>) -> c_int {
    count(|| Ok(device.ok_or(NULL)?.queues() as usize)) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_device_wake(device: Option<&Device>) -> c_int {
    status(|| device.map(|device| device.wake()).ok_or(NULL))
}
