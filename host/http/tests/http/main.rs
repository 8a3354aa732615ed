//! The server against a client stack, joined in memory and on a simulated clock.

mod answers;
mod connections;
mod files;
mod fuzz;
mod hostile;
mod memory;
mod net;
mod protocol;
mod site;
mod slow;
