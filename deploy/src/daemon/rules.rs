//! Answers `shunt rule`.

use std::thread;

use shunt_host::{Engine, Error};

use crate::control::{Call, RuleRequest};

pub fn serve(engine: &mut Engine, request: RuleRequest, call: Call) {
    match request {
        RuleRequest::Change(change) => call.reply(engine.change_rules(&change)),
        RuleRequest::List => call.reply(engine.list_rules()),
        RuleRequest::Save => call.reply(Ok::<_, Error>(engine.middlebox().book().lines())),
        RuleRequest::Tables { verbose } => {
            call.reply(Ok::<_, Error>(engine.middlebox().tables(verbose)))
        }
        // A full table takes longer to read than a lease lasts.
        RuleRequest::Connections { verbose } => {
            let reader = engine.connections();
            let read =
                move || drop(call.reply(reader.and_then(|reader| Ok(reader.read(verbose)?))));
            thread::Builder::new().spawn(read).ok()
        }
    };
}
