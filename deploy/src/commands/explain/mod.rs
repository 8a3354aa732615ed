mod explanation;
mod located;
mod way;

use anyhow::Result;
use shunt_host::Options;
use shunt_host::placement::Hook;

use self::explanation::Explanation;
use self::way::Way;
use crate::cli::Format;
use crate::output::report;
use crate::packet::Packet;

/// `hook` counts only where no daemon runs.
pub fn explain(words: &[String], hook: Hook, format: Format) -> Result<()> {
    let options = Options { hook, is_rehearsal: true, ..Default::default() }.with_kept_state()?;
    if words.is_empty() {
        report(format, &Explanation::gather(&options)?, Explanation::describe)
    } else {
        report(format, &Way::follow(Packet::parse(words)?, options)?, Way::describe)
    }
}
