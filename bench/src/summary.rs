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
}

impl std::fmt::Display for Summary {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { lower_quartile, median, upper_quartile } = self;
        out.pad(&format!("{median:.2} ({lower_quartile:.2}-{upper_quartile:.2})"))
    }
}

/// A target against plain routing or bridging assumes a ceiling of five times Linux.
pub fn shrunk(target: f64, ceiling: f64) -> f64 {
    target * (ceiling / 5.0).min(1.0)
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_between_samples() {
        assert_eq!(Summary::of([4.0, 1.0, 3.0, 2.0]).to_string(), "2.50 (1.75-3.25)");
    }
}
