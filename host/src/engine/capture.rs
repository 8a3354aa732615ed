//! The engine's care of a capture.

use shunt_monitor::policy::Selection;

use super::Engine;
use crate::Result;
use crate::capture::Whereabouts;

impl Engine {
    /// Returns once the programs copy what meets `filter`, in place of any earlier capture.
    /// `takes_slow` adds the packets that go to Linux.
    pub fn start_capture(&mut self, filter: Selection, takes_slow: bool) -> Result<Whereabouts> {
        let whereabouts;
        (self.wishes.capture, whereabouts) = self.pipeline.start_capture(filter, takes_slow)?;
        self.unsettled = true;
        self.sync().inspect_err(|_| self.stop_capture())?;
        Ok(whereabouts)
    }

    /// The next step puts the usual programs back.
    pub fn stop_capture(&mut self) {
        (self.wishes.capture, self.unsettled) = (0, true);
        self.pipeline.stop_capture();
    }
}
