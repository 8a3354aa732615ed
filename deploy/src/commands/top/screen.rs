//! What `top` draws.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph};
use shunt_host::placement::{InterfacePlan, Place};
use shunt_monitor::plot::short;

use super::rates::{InterfaceRates, Rates};
use crate::control::Overview;
use crate::output::local;
use crate::output::{printable, table};

pub struct Screen {
    pub overview: Overview,
    pub rates: Rates,
    /// Why the figures are old.
    pub problem: Option<String>,
    /// Of the interfaces.
    pub first_row: usize,
}

impl Screen {
    pub fn scroll(&mut self, rows: isize) {
        let last = self.rates.interfaces.len().saturating_sub(1);
        self.first_row = self.first_row.saturating_add_signed(rows).min(last);
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let panels = [
            ("Interfaces", self.interfaces()),
            ("Where the stages run", self.stages()),
            ("Left to Linux", self.reasons()),
            ("Top talkers", self.talkers()),
            ("Alerts", self.alerts()),
        ];
        let room = usize::from(frame.area().height).saturating_sub(1);
        let heights = share(room, panels.each_ref().map(|(_, lines)| lines.len().max(1) + 1));
        let rows = [1].into_iter().chain(heights).map(|height| Constraint::Length(height as u16));
        let areas = Layout::vertical(rows).split(frame.area());
        frame.render_widget(self.headline(), areas[0]);
        for ((title, lines), &area) in panels.into_iter().zip(&areas[1..]) {
            draw_panel(frame, area, title, lines);
        }
    }

    fn headline(&self) -> Line<'_> {
        let Overview { status, shadow, is_current, .. } = &self.overview;
        let [packets, bits, flows] =
            [self.rates.packets, self.rates.bits, status.flows as f64].map(short);
        let figures = format!("{packets} packets/s  {bits} bit/s  {flows} flows so far");
        let text = match (&self.problem, shadow) {
            (Some(problem), _) => printable(problem).red(),
            (_, Some(shadow)) => shadow.summary().into(),
            _ if !is_current => format!("{figures}  catching up").yellow(),
            _ => figures.into(),
        };
        Line::from(vec!["shunt  ".bold(), text, "  q quits, ↑↓ scroll".dim()])
    }

    fn shown(&self) -> impl Iterator<Item = (&InterfaceRates, &InterfacePlan)> {
        let plans = &self.overview.plan.interfaces;
        let rates = self.rates.interfaces.iter().skip(self.first_row);
        rates.filter_map(|rates| Some((rates, plans.iter().find(|plan| plan.name == rates.name)?)))
    }

    fn interfaces(&self) -> Vec<String> {
        let row = |(rates, plan): (&InterfaceRates, &InterfacePlan)| {
            let all = rates.fast + rates.slow;
            let share =
                if all > 0.0 { format!("{:.1}%", 100.0 * rates.fast / all) } else { "-".into() };
            let hook = plan.attach.hook().map_or("idle".into(), |hook| hook.to_string());
            [
                printable(&rates.name),
                hook,
                short(all),
                share,
                short(rates.slow),
                short(rates.dropped),
            ]
        };
        let headings = ["", "hook", "packets/s", "fast", "slow/s", "dropped/s"];
        headed(headings, &[2, 3, 4, 5], self.shown().map(row))
    }

    /// Interfaces with the same stages share their lines.
    fn stages(&self) -> Vec<String> {
        let mut groups: Vec<(Vec<String>, Vec<&str>)> = Vec::new();
        for (_, plan) in self.shown() {
            let line = |place: Place| {
                let there = plan.stages.iter().filter(|placed| placed.place == place);
                let names = Vec::from_iter(there.map(|placed| placed.label()));
                (!names.is_empty()).then(|| format!("  {:6}{}", place.title(), names.join(" ")))
            };
            let places = [Place::Nic, Place::Host, Place::Linux];
            let lines = Vec::from_iter(places.into_iter().filter_map(line));
            match groups.iter_mut().find(|group| group.0 == lines) {
                Some((_, names)) => names.push(&plan.name),
                None => groups.push((lines, vec![&plan.name])),
            }
        }
        let describe = |(lines, mut names): (Vec<String>, Vec<&str>)| {
            names.sort_unstable();
            [names.join(", ")].into_iter().chain(lines)
        };
        groups.into_iter().flat_map(describe).collect()
    }

    fn reasons(&self) -> Vec<String> {
        let reasons = self.rates.reasons.iter();
        let rows = reasons.map(|&(why, rate)| {
            [format!("{}/s", short(rate)), why.to_string(), why.meaning().into()]
        });
        table("", &[0], &Vec::from_iter(rows))
    }

    fn talkers(&self) -> Vec<String> {
        let talkers = self.overview.digest.talkers.iter();
        let rows =
            talkers.map(|one| [short(8.0 * one.bytes), short(one.packets), one.flow.clone()]);
        headed(["bit/s", "packets/s", ""], &[0, 1], rows)
    }

    fn alerts(&self) -> Vec<String> {
        let alerts = self.overview.digest.alerts.iter().rev();
        alerts
            .map(|one| {
                format!("{} {} {}: {}", local(one.time, "%T"), one.kind, one.target, one.message)
            })
            .collect()
    }
}

/// Nothing, without rows.
fn headed<const N: usize>(
    headings: [&str; N],
    numeric: &[usize],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    if rows.len() == 1 { Vec::new() } else { table("", numeric, &rows) }
}

/// Hands out `room` a line at a time, to each that wants more.
fn share<const N: usize>(room: usize, wanted: [usize; N]) -> [usize; N] {
    let mut given = [0; N];
    let turns = (0..room).flat_map(|line| (0..N).filter(move |&panel| line < wanted[panel]));
    turns.take(room).for_each(|panel| given[panel] += 1);
    given
}

fn draw_panel(frame: &mut Frame<'_>, area: Rect, title: &str, lines: Vec<String>) {
    let mut text = Vec::from_iter(lines.iter().map(|line| Line::from(printable(line))));
    if text.is_empty() {
        text.push("none".dim().into());
    }
    let block = Block::new().borders(Borders::TOP).title(format!("{title} ").bold());
    frame.render_widget(Paragraph::new(text).block(block), area);
}
