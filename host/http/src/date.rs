//! The wall clock, and the Date field.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Micros, SECOND};

pub(crate) type DateField = [u8; "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len()];

/// Kept within the years 1970 to 9999, since httpdate panics on others.
pub(crate) fn wall_clock() -> Duration {
    const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().min(END_OF_9999)
}

/// Reads the wall clock and formats it once a second.
pub(crate) struct Date {
    field: DateField,
    good_until: Micros,
}

impl Date {
    pub fn new() -> Self {
        Self { field: *b"Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n", good_until: 0 }
    }

    pub fn field(&mut self, now: Micros) -> DateField {
        if now >= self.good_until {
            let wall = wall_clock();
            let text = format!("Date: {}\r\n", httpdate::HttpDate::from(UNIX_EPOCH + wall));
            self.field = text.as_bytes().try_into().unwrap_or(self.field);
            self.good_until = now.saturating_add(SECOND - Micros::from(wall.subsec_micros()));
        }
        self.field
    }
}
