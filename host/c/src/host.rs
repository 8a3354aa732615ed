//! `<shunt/host.h>`.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use shunt_host::placement::{Hook, Offload};
use shunt_host::stages::NewStage;
use shunt_host::{Claim, Engine, InterfaceStatus, Options, Versioned};

use crate::Out;
use crate::error::{Failure, NULL, Result, status};

/// The engine must end first.
struct Running {
    engine: Engine,
    claim: Claim,
}

#[repr(C)]
struct Metrics {
    fast: u64,
    dropped: u64,
    slow: u64,
    bytes: u64,
    flows: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wishes {
    interfaces: Vec<String>,
    hook: Hook,
    offload: Offload,
    offload_drops: bool,
}

fn invalid(error: impl ToString) -> Failure {
    Failure::saying(libc::EINVAL, error)
}

/// # Safety
/// `text` is null or a string.
unsafe fn bytes_of<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: by the contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

fn options_from(json: Option<&[u8]>) -> Result<Options> {
    let wishes = json.map(serde_json::from_slice).transpose().map_err(invalid)?;
    let Wishes { interfaces, hook, offload, offload_drops } = wishes.unwrap_or_default();
    Ok(Options { interfaces, hook, offload, offload_drops, ..Default::default() })
}

fn hand_over(value: &impl Serialize, json: Out<*mut c_char>) -> Result<()> {
    let json = json.ok_or(NULL)?;
    let text = serde_json::to_string(&Versioned::new(value)).map_err(invalid)?;
    let text = CString::new(text).map_err(invalid)?;
    // SAFETY: it is a string. The caller frees the copy.
    let copy = unsafe { libc::strdup(text.as_ptr()) };
    json.write(Some(copy).filter(|copy| !copy.is_null()).ok_or(Failure::of(libc::ENOMEM))?);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn shunt_read_configuration(json: Out<*mut c_char>) -> c_int {
    status(|| {
        let links = shunt_host::read_configuration()?.links.into_iter().map(|link| {
            json!({
                "name": link.name,
                "ifindex": link.ifindex,
                "kind": link.kind,
                "mtu": link.mtu,
                "up": link.up,
                "master": link.master,
            })
        });
        hand_over(&json!({ "links": Vec::from_iter(links) }), json)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_plan(options: *const c_char, json: Out<*mut c_char>) -> c_int {
    // SAFETY: the header asks for that.
    let options = unsafe { bytes_of(options) };
    status(|| hand_over(&shunt_host::plan(&options_from(options)?)?, json))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_start(options: *const c_char, engine: Out<Box<Running>>) -> c_int {
    // SAFETY: the header asks for that.
    let options = unsafe { bytes_of(options) };
    status(|| {
        let (engine, options) = (engine.ok_or(NULL)?, options_from(options)?);
        let busy =
            Failure::saying(libc::EBUSY, "shunt is already running in this network namespace");
        let claim = Claim::take()?.ok_or(busy)?;
        engine.write(Box::new(Running { engine: Engine::start(&claim, options)?, claim }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_run_for(running: Option<&mut Running>, milliseconds: u32) -> c_int {
    status(|| {
        Ok(running.ok_or(NULL)?.engine.run_for(Duration::from_millis(milliseconds.into()))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_sync(running: Option<&mut Running>) -> c_int {
    status(|| Ok(running.ok_or(NULL)?.engine.sync()?))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_read_metrics(running: Option<&mut Running>, metrics: Out<Metrics>) -> c_int {
    status(|| {
        let (metrics, status) = (metrics.ok_or(NULL)?, running.ok_or(NULL)?.engine.status()?);
        let total = |count: fn(&InterfaceStatus) -> u64| status.interfaces.iter().map(count).sum();
        metrics.write(Metrics {
            fast: total(|interface| interface.fast),
            dropped: total(|interface| interface.dropped),
            slow: total(|interface| interface.slow),
            bytes: status.counters.all.bytes,
            flows: status.flows,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_status(running: Option<&mut Running>, json: Out<*mut c_char>) -> c_int {
    status(|| hand_over(&running.ok_or(NULL)?.engine.status()?, json))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_add_stage(
    running: Option<&mut Running>,
    file: *const c_char,
    position: *const c_char,
) -> c_int {
    // SAFETY: the header asks for strings.
    let (file, position) = unsafe { (bytes_of(file), bytes_of(position)) };
    status(|| {
        let engine = &mut running.ok_or(NULL)?.engine;
        let at = String::from_utf8_lossy(position.ok_or(NULL)?).parse().map_err(invalid)?;
        let (stage, warnings) =
            NewStage::from_file(Path::new(OsStr::from_bytes(file.ok_or(NULL)?)))?;
        crate::log::start();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        engine.add_stage(NewStage { at, replace: true, ..stage })?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_stop(running: Option<Box<Running>>) -> c_int {
    status(|| {
        let Running { engine, claim } = *running.ok_or(NULL)?;
        drop(engine);
        Ok(claim.remove_everything().map(drop)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_leave(running: Option<Box<Running>>) -> c_int {
    status(|| running.map(drop).ok_or(NULL))
}
