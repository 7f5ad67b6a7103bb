//! Medians, ratios and verdicts, as a Markdown table.

use super::rows::{Row, Target};

const HEADINGS: [&str; 9] =
    ["Row", "Median", "Beside", "Its median", "Ratio", "Range", "Floor", "Goal", "Verdict"];

pub struct Line {
    cells: [String; HEADINGS.len()],
    pub misses_floor: bool,
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// Three significant digits, or more for a large number.
fn digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

/// A line for each comparison, or one for a row with none. A round holds the subject's figure,
/// then each yardstick's.
pub fn lines(row: &Row, rounds: &[Vec<f64>]) -> Vec<Line> {
    let column = |index: usize| -> Vec<f64> { rounds.iter().map(|round| round[index]).collect() };
    let figure = |index| format!("{} {}", digits(median(&column(index))), row.unit.symbol());
    let line = |[beside, theirs, ratio]: [String; 3], judged: &[f64], target: Target| {
        let (middle, more) = (median(judged), row.unit.more_is_better());
        let meets = |bound: f64| if more { middle >= bound } else { middle <= bound };
        let bound = |bound: Option<f64>| {
            bound.map(|it| format!("{} {it}", if more { ">=" } else { "<=" })).unwrap_or_default()
        };
        let misses_floor = target.floor.is_some_and(|floor| !meets(floor));
        let verdict = match target {
            _ if misses_floor => "MISSED",
            Target { goal: Some(goal), .. } if meets(goal) => "goal met",
            Target { floor: Some(_), .. } => "floor met",
            _ => "",
        };
        let [low, high] =
            [f64::min, f64::max].map(|pick| judged.iter().copied().fold(middle, pick));
        let range = format!("{} to {}", digits(low), digits(high));
        let (name, floor, goal) = (row.name.clone(), bound(target.floor), bound(target.goal));
        let cells = [name, figure(0), beside, theirs, ratio, range, floor, goal, verdict.into()];
        Line { cells, misses_floor }
    };

    let mut lines = Vec::new();
    if row.comparisons.is_empty() || row.target.floor.is_some() {
        lines.push(line(Default::default(), &column(0), row.target));
    }
    for (comparison, index) in row.comparisons.iter().zip(1..) {
        let ratios: Vec<_> = rounds.iter().map(|round| round[0] / round[index]).collect();
        let ratio = format!("{}x", digits(median(&ratios)));
        let cells = [comparison.yardstick.label(), figure(index), ratio];
        lines.push(line(cells, &ratios, comparison.target));
    }
    lines
}

pub fn table(lines: &[Line]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(lines.iter().map(|line| line.cells.clone()));
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let render = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    rows.iter().map(render).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::probe::{Probe, Unit};

    fn judge(unit: Unit, rounds: &[Vec<f64>]) -> Line {
        let target = Target { floor: Some(1.5), goal: None };
        lines(&Row::new("row", unit, Probe::Iperf).beside(Probe::Iperf, target), rounds).remove(0)
    }

    #[test]
    fn the_ratio_is_the_median_of_each_rounds_ratio_and_the_unit_says_which_way_is_better() {
        // The ratio of the medians would be 1.
        let rounds = [vec![2.0, 1.0], vec![20.0, 10.0], vec![10.0, 20.0]];
        let line = judge(Unit::Gigabytes, &rounds);
        assert_eq!((line.cells[4].as_str(), line.misses_floor), ("2.00x", false));
        assert!(judge(Unit::Microseconds, &rounds).misses_floor);
    }
}
