//! Answers `shunt stage`.

use shunt_host::{Engine, Error};

use crate::control::{Call, StageRequest};

pub fn serve(engine: &mut Engine, request: StageRequest, call: Call) {
    match request {
        StageRequest::Add { stage, verbose } => {
            call.reply(engine.add_stage(*stage).map_err(|error| match error {
                Error::StageRefused { summary, log } if verbose => {
                    format!("{summary}\n\nThe verifier's log:\n{}", log.trim_end())
                }
                Error::StageRefused { summary, .. } => {
                    Error::remediable(summary, "--verbose for the verifier's whole log").to_string()
                }
                other => other.to_string(),
            }))
        }
        StageRequest::Remove(name) => call.reply(engine.remove_stage(&name)),
        StageRequest::List => call.reply(Ok::<_, Error>(engine.list_stages())),
        StageRequest::Counters(name) => call.reply(engine.stage_counters(name.as_deref())),
        StageRequest::Change { stage, changes } => {
            call.reply(engine.change_tables(&stage, &changes))
        }
        StageRequest::Tables { stage, table } => {
            call.reply(engine.list_tables(&stage, table.as_deref()))
        }
    };
}
