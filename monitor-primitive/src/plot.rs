//! Draws the metrics as SVG, with the times when policies ran and alerts began.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::{Error, Interval, Result};

const SIZE: (u32, u32) = (1100, 760);
const FONT: (&str, u32) = ("sans-serif", 15);
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 84, 159), RGBColor(230, 143, 0), RGBColor(0, 140, 100), RGBColor(150, 80, 170)];
/// Rows for the labels of the marks, so that neighbours do not overlap.
const LABEL_ROWS: usize = 6;
const MAX_MARKS: usize = 200;

type Series = (&'static str, fn(&Interval) -> u64);
type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

const PANELS: [(&str, &[Series]); 3] = [
    (
        "packets a second",
        &[
            ("all", |i| i.packets),
            ("TCP", |i| i.tcp.packets),
            ("UDP", |i| i.udp.packets),
            ("ICMP", |i| i.icmp.packets),
        ],
    ),
    ("flows and SYNs a second", &[("flows", |i| i.flows), ("SYNs", |i| i.syns)]),
    ("bits a second", &[("all", |i| 8 * i.bytes)]),
];

struct Mark {
    second: f64,
    label: String,
    is_alert: bool,
}

struct Plot<'a> {
    intervals: &'a [Interval],
    /// Each interval's start, with gaps that were skipped and steps back in time left out.
    starts: Vec<f64>,
    end: f64,
    /// The length that a rate is taken over, so that a short last interval is no spike.
    least_seconds: f64,
    marks: Vec<Mark>,
}

pub fn svg(intervals: &[Interval]) -> Result<String> {
    let mut text = String::new();
    let drawn =
        Plot::of(intervals).draw(&SVGBackend::with_string(&mut text, SIZE).into_drawing_area());
    drawn.map_err(|error| Error::Refused(format!("cannot draw the metrics: {error}")))?;
    Ok(text)
}

impl<'a> Plot<'a> {
    fn of(intervals: &'a [Interval]) -> Self {
        let (mut starts, mut marks, mut end) = (Vec::new(), Vec::new(), 0.0);
        for interval in intervals {
            starts.push(end);
            end += interval.seconds;
            let mark = |label, is_alert| Mark { second: end, label, is_alert };
            marks.extend(interval.started.iter().map(|name| mark(format!("{name} starts"), false)));
            marks.extend(interval.stopped.iter().map(|name| mark(format!("{name} stops"), false)));
            let alerts = interval.alerts.iter().filter(|alert| alert.new);
            marks
                .extend(alerts.map(|alert| mark(format!("{} {}", alert.kind, alert.target), true)));
        }
        marks.truncate(MAX_MARKS);
        let least_seconds = intervals.first().map_or(0.0, |first| first.seconds).max(0.1);
        Self { intervals, starts, end: end.max(least_seconds), least_seconds, marks }
    }

    fn draw(&self, page: &DrawingArea<SVGBackend<'_>, Shift>) -> Drawn {
        page.fill(&WHITE)?;
        for (index, (area, (title, series))) in
            page.split_evenly((3, 1)).iter().zip(PANELS).enumerate()
        {
            self.panel(area, title, series, index)?;
        }
        page.present()
    }

    fn panel(
        &self,
        area: &DrawingArea<SVGBackend<'_>, Shift>,
        title: &str,
        series: &[Series],
        index: usize,
    ) -> Drawn {
        let rate = |interval: &Interval, (_, read): &Series| {
            read(interval) as f64 / interval.seconds.max(self.least_seconds)
        };
        let rates = self
            .intervals
            .iter()
            .flat_map(|interval| series.iter().map(move |one| rate(interval, one)));
        let top = 1.1 * rates.fold(1.0, f64::max);
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..self.end, 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(FONT)
            .y_labels(5)
            .y_label_formatter(&|rate| short(*rate))
            .y_desc(title)
            .x_desc(if index + 1 == PANELS.len() { "seconds" } else { "" })
            .draw()?;
        for (one, colour) in series.iter().zip(COLOURS) {
            let steps = self.intervals.iter().zip(&self.starts).flat_map(|(interval, &start)| {
                [start, start + interval.seconds].map(|second| (second, rate(interval, one)))
            });
            chart.draw_series(LineSeries::new(steps, colour.stroke_width(2)))?.label(one.0).legend(
                move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)),
            );
        }
        for (row, Mark { second, label, is_alert }) in (0..LABEL_ROWS).cycle().zip(&self.marks) {
            let colour = if *is_alert { RED.to_rgba() } else { BLACK.mix(0.6) };
            chart.draw_series([PathElement::new([(*second, 0.0), (*second, top)], colour)])?;
            if index == 0 {
                let shift =
                    if *second > 0.75 * self.end { -7 * label.chars().count() as i32 } else { 5 };
                let text = Text::new(label.clone(), (shift, 0), FONT.into_font().color(&colour));
                let height = top * (0.85 - 0.1 * row as f64);
                chart.draw_series([EmptyElement::at((*second, height)) + text])?;
            }
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(FONT)
            .background_style(WHITE.mix(0.8))
            .draw()
    }
}

/// With three digits at most, as in `1.25M`.
pub fn short(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| number >= 0.9995 * scale).unwrap_or((1.0, ""));
    let decimals = [9.995, 99.95].iter().filter(|&&bound| number / scale < bound).count();
    let digits = format!("{:.decimals$}", number / scale);
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{unit}")
}
