//! Collects the measured figures, and prints them as a table.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::meter::Elapsed;

/// The figures, in the order in which each was first measured.
#[derive(Default, Serialize)]
pub(crate) struct Figures(Vec<Figure>);

#[derive(Serialize)]
struct Figure {
    name: String,
    unit: &'static str,
    runs: Vec<f64>,
}

/// Returns the nearest-rank percentile. `quantile` is between 0 and 1.
pub(crate) fn percentile<T: Copy + Default + PartialOrd>(values: &mut [T], quantile: f64) -> T {
    values.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let rank = (values.len() as f64 * quantile).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

impl Figures {
    pub(crate) fn add(&mut self, name: &str, unit: &'static str, value: f64) {
        eprintln!("  {name}: {value:.2} {unit}");
        match self.0.iter_mut().find(|figure| figure.name == name) {
            Some(figure) => figure.runs.push(value),
            None => self.0.push(Figure { name: name.to_owned(), unit, runs: vec![value] }),
        }
    }

    pub(crate) fn add_latency(&mut self, name: &str, latencies: &mut [Duration], quantile: f64) {
        self.add(name, "ms", percentile(latencies, quantile).as_secs_f64() * 1e3);
    }

    pub(crate) fn add_rate(&mut self, name: &str, operations: usize, elapsed: Elapsed) {
        self.add(name, "/s", operations as f64 / elapsed.wall.as_secs_f64());
        self.add_cpu_time(name, operations, elapsed);
    }

    pub(crate) fn add_cpu_time(&mut self, name: &str, operations: usize, elapsed: Elapsed) {
        if let Some(cpu) = elapsed.cpu {
            self.add(&format!("{name}-cpu"), "us", cpu.as_secs_f64() * 1e6 / operations as f64);
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<26}{:>12}{:>12}{:>12}", "", "median", "least", "most")?;
        for Figure { name, unit, runs } in &self.0 {
            let [median, min, max] = [0.5, 0.0, 1.0].map(|quantile| percentile(&mut runs.clone(), quantile));
            write!(f, "\n{name:<20}{unit:>6}{median:>12.2}{min:>12.2}{max:>12.2}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let mut values = Vec::from_iter((1..=200).rev());
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(|quantile| percentile(&mut values, quantile)), [1, 100, 198, 200]);
        assert_eq!(percentile(&mut [3, 1, 2], 0.5), 2);
    }
}
