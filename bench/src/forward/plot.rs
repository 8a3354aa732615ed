//! Draws each case's rates as a group of bars, with their quartiles.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::outcome::Outcome;
use crate::report;

const WIDTH: u32 = 900;
/// In pixels: a line of the chart, and the room for the heading and the axis.
const LINE: u32 = 17;
const FRAME: u32 = 90;
const FONT: (&str, u32) = ("sans-serif", 15);
const OURS: RGBColor = RGBColor(0, 84, 159);
const THEIRS: RGBColor = RGBColor(160, 166, 173);

pub fn draw(outcomes: &[Outcome], path: &Path) -> Result<()> {
    let lines: usize = outcomes.iter().map(|outcome| outcome.rows.len() + 2).sum();
    let rows = outcomes.iter().flat_map(|outcome| &outcome.rows);
    let widest = 1.15 * rows.map(|row| row.mpps.upper_quartile).fold(0.0, f64::max);
    let mut svg = String::new();
    let page =
        SVGBackend::with_string(&mut svg, (WIDTH, lines as u32 * LINE + FRAME)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption(report::machine(), FONT)
        .margin(10)
        .margin_left(190)
        .x_label_area_size(40)
        .build_cartesian_2d(0.0..widest, 0.0..lines as f64)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(FONT)
        .x_desc("Mpps in a closed loop (cost per packet, not line rate): median, quartiles, share of the ceiling")
        .draw()?;

    let area = chart.plotting_area();
    let write = |text: String, at, shift, side| {
        let style = TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
        area.draw(&(EmptyElement::at(at) + Text::new(text, (shift, 0), style)))
    };
    let mut y = lines as f64;
    for outcome in outcomes {
        y -= 1.0;
        write(outcome.case.to_string(), (0.0, y), 0, HPos::Left)?;
        for row in &outcome.rows {
            y -= 1.0;
            let (mpps, share) = (row.mpps, row.share_of_ceiling.median * 100.0);
            let colour = if row.contender.starts_with("shunt") { OURS } else { THEIRS };
            area.draw(&Rectangle::new([(0.0, y - 0.4), (mpps.median, y + 0.4)], colour.filled()))?;
            area.draw(&PathElement::new(
                [(mpps.lower_quartile, y), (mpps.upper_quartile, y)],
                BLACK,
            ))?;
            write(row.contender.clone(), (0.0, y), -8, HPos::Right)?;
            write(
                format!("{:.2}, {share:.0}%", mpps.median),
                (mpps.upper_quartile, y),
                8,
                HPos::Left,
            )?;
        }
        y -= 1.0;
    }
    page.present()?;
    drop(chart);
    drop(page);
    fs::write(path, svg).with_context(|| report::cannot_write(path))
}
