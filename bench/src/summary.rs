use serde::Serialize;

/// The middle and the spread of some samples.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Summary {
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
}

impl Summary {
    /// `samples` must not be empty.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(samples);
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Self { lower_quartile: at(0.25), median: at(0.5), upper_quartile: at(0.75) }
    }

    /// For figures that run from thousandths to thousands.
    pub fn to_three_digits(self) -> String {
        let Self { lower_quartile, median, upper_quartile } = self;
        let places = (2.0 - median.log10().floor()).clamp(0.0, 4.0) as usize;
        format!("{median:.places$} ({lower_quartile:.places$}-{upper_quartile:.places$})")
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { lower_quartile, median, upper_quartile } = self;
        out.pad(&format!("{median:.2} ({lower_quartile:.2}-{upper_quartile:.2})"))
    }
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// The 50th and the 99th, in microseconds.
pub fn percentiles(mut nanoseconds: Vec<u64>) -> [f64; 2] {
    nanoseconds.sort_unstable();
    [50, 99].map(|percent| nanoseconds[nanoseconds.len() * percent / 100] as f64 / 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_between_samples() {
        assert_eq!(Summary::of([4.0, 1.0, 3.0, 2.0]).to_string(), "2.50 (1.75-3.25)");
    }
}
