//! Prints the results as Markdown.

use crate::server::Threads;
use crate::table::{Base, Column, Row, Series, Speed, Table, Target, median};

pub fn print(table: &Table) {
    println!("Median (least to most) over the rounds. ¹ marks a result with one runtime thread.\n");
    header(&[&["Case"], &table.columns[..], &["Target", "Result"]].concat());
    for row in table.rows.iter().filter(|row| !row.series.is_empty()) {
        let mut cells = vec![format!("{}, {}", row.label, row.unit.name)];
        cells.extend(table.columns.iter().map(|column| best_cell(row, column)));
        let (goals, verdicts): (Vec<_>, Vec<_>) = row
            .targets
            .iter()
            .map(|target| (goal(row, target), verdict(table, row, target)))
            .unzip();
        cells.extend([goals.join("; "), verdicts.join("; ")]);
        line(&cells);
    }

    println!("\nEvery run:\n");
    header(&[
        "Case",
        "Server",
        "Threads",
        "Result",
        "Per second",
        "p50 ms",
        "p99 ms",
        "Bytes received",
    ]);
    for row in &table.rows {
        for series in &row.series {
            let threads = if series.threads == Threads::One {
                "1"
            } else {
                "default"
            };
            let speeds = || {
                series
                    .samples
                    .iter()
                    .filter_map(|sample| sample.speed.as_ref())
            };
            let of = |pick: fn(&Speed) -> f64| spread(speeds().map(pick).collect());
            line(&[
                format!("{}, {}", row.label, row.unit.name),
                series.column.into(),
                threads.into(),
                cell(row, series),
                of(|speed| speed.per_second),
                of(|speed| speed.p50.as_secs_f64() * 1e3),
                of(|speed| speed.p99.as_secs_f64() * 1e3),
                median(speeds().map(|speed| speed.bytes as f64))
                    .map(|it| format!("{it:.0}"))
                    .unwrap_or_default(),
            ]);
        }
    }
}

fn best_cell(row: &Row, column: Column) -> String {
    match row.best(column) {
        Some((series, _)) if series.threads == Threads::One => format!("{} ¹", cell(row, series)),
        Some((series, _)) => cell(row, series),
        None => row
            .series
            .iter()
            .rfind(|it| it.column == column)
            .map(|it| cell(row, it))
            .unwrap_or_default(),
    }
}

fn cell(row: &Row, series: &Series) -> String {
    let values = series.values().map(|value| value / row.unit.size);
    series
        .failure
        .clone()
        .unwrap_or_else(|| spread(values.collect()))
}

fn goal(
    row: &Row,
    Target {
        subject,
        factor,
        base,
    }: &Target,
) -> String {
    let factor = number(*factor);
    match base {
        Base::Column(name) | Base::Row(_, name) => format!("{subject} ≤ {factor} x {name}"),
        Base::BestPeer => format!("{subject} ≤ {factor} x best peer"),
        Base::Unit => format!("{subject} ≤ {factor} {}", row.unit.name),
    }
}

/// A target that lies inside the spread of the rounds is a tie.
fn verdict(table: &Table, row: &Row, target: &Target) -> String {
    let failed = row
        .series
        .iter()
        .any(|series| series.column == target.subject && series.failure.is_some());
    if failed {
        return "**failed**".into();
    }
    let Some(ratios) = table.ratios(row, target) else {
        return "not measured".into();
    };
    let word = match ratios
        .iter()
        .filter(|&&ratio| ratio > target.factor)
        .count()
    {
        0 => "met",
        over if over == ratios.len() => "**missed**",
        _ => "tie",
    };
    format!("{}, {word}", spread(ratios))
}

fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    match (median(values.iter().copied()), &values[..]) {
        (Some(middle), [least, .., most]) => {
            format!(
                "{} ({} to {})",
                number(middle),
                number(*least),
                number(*most)
            )
        }
        (middle, _) => middle.map(number).unwrap_or_default(),
    }
}

/// About three significant digits.
fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0]
        .iter()
        .take_while(|&&step| value.abs() < step)
        .count();
    format!("{value:.decimals$}")
}

/// With commas between the thousands.
pub fn count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

pub fn header(names: &[&str]) {
    println!("| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()));
}

pub fn line(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}
