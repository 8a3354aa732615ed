//! Signals as something to wait for.

use std::io;
use std::os::unix::net::UnixStream;

use signal_hook::low_level::pipe;

/// A stream that becomes readable when one of `signals` arrives.
pub fn on_signals(signals: &[i32]) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    for &signal in signals {
        pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}
