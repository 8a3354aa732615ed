//! `shunt top`: a live view.

mod rates;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::rates::Rates;
use self::screen::Screen;
use crate::cli::Usage;
use crate::control::Overview;

const REFRESH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

pub fn top() -> Result<()> {
    if !io::stdout().is_terminal() {
        bail!(Usage(
            "top needs a terminal; scripts have shunt status --json and shunt metrics".into()
        ));
    }
    let first = look()?;
    let is_ended = Arc::new(AtomicBool::new(false));
    // SIGHUP must end it outright: crossterm never returns from reading a terminal that has gone.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_ended.clone())?;
    }
    let outcome = show(&mut ratatui::try_init()?, first, &is_ended);
    ratatui::restore();
    outcome
}

fn look() -> Result<(Overview, Instant)> {
    Ok((super::overview(true)?, Instant::now()))
}

fn show(
    terminal: &mut DefaultTerminal,
    (overview, mut seen): (Overview, Instant),
    is_ended: &AtomicBool,
) -> Result<()> {
    let rates = Rates::between(&overview.status, &overview.status, REFRESH);
    let (mut screen, mut asked) = (Screen { overview, rates, problem: None, first_row: 0 }, seen);
    while !is_ended.load(Ordering::Relaxed) {
        terminal.draw(|frame| screen.draw(frame))?;
        if event::poll(POLL)?
            && let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()?
        {
            match code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Down => screen.scroll(1),
                KeyCode::Up => screen.scroll(-1),
                _ => {}
            }
        }
        if asked.elapsed() >= REFRESH {
            match look() {
                Ok((overview, now)) => {
                    screen.rates =
                        Rates::between(&screen.overview.status, &overview.status, now - seen);
                    (screen.overview, screen.problem, seen) = (overview, None, now);
                }
                Err(error) => screen.problem = error.to_string().lines().next().map(String::from),
            }
            asked = Instant::now();
        }
    }
    Ok(())
}
