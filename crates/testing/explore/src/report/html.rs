//! The report as one HTML page, with no script and no outside file.

use std::collections::HashMap;

use super::markup::escape;
use super::{Finding, Report, RowKind, TimelineRow, TrialResult, text};

const STYLE: &str = include_str!("page.css");
/// The size of a timeline's drawing, and the part of its width that the lanes' names take.
const CHART_WIDTH: f64 = 900.0;
const CHART_MARGIN: f64 = 110.0;
/// A controller that never rests has thousands of writes.
const MAX_ROWS: usize = 400;

pub(super) fn render(report: &Report) -> String {
    let findings = report.findings.iter().enumerate().map(|(index, finding)| section(report, index + 1, finding));
    let notes = report.notes.iter().map(|note| format!("<li>{}</li>", escape(note)));
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>coracle explore</title><style>{STYLE}</style></head>\n\
         <body><h1>coracle explore</h1><p class=\"summary\">{}</p><ul>{}</ul>\n{}{}</body></html>\n",
        escape(&text::summary(report)),
        String::from_iter(notes),
        String::from_iter(findings),
        trial_table(report)
    )
}

fn section(report: &Report, number: usize, finding: &Finding) -> String {
    let [expected, actual] = finding.sides;
    let mut diff = String::new();
    for entry in &finding.differences {
        let cell = |value: &Option<String>| value.as_deref().map_or("<i>absent</i>".to_owned(), escape);
        diff += &format!(
            "<tr><td>{}</td><td>{}</td><td class=\"expected\">{}</td><td class=\"actual\">{}</td></tr>",
            escape(&entry.object),
            escape(&entry.field),
            cell(&entry.expected),
            cell(&entry.actual)
        );
    }
    let clean = until_end_of_step(&report.undisturbed_timeline, &finding.step);
    let clean = &clean[..clean.len().min(MAX_ROWS)];
    let trial = &finding.timeline[..finding.timeline.len().min(MAX_ROWS)];
    let others =
        Vec::from_iter(finding.also_shown_by.iter().map(|other| format!("{} ({})", other.replay, other.title)));
    format!(
        "<section id=\"finding-{number}\"><h2>Finding {number}: {}</h2><p>{} {}</p>\
         <h3>After {}</h3><table class=\"code\"><tr><th>Object</th><th>Field</th><th>{expected}</th><th>{actual}</th></tr>{diff}</table>\
         <h3>Replay it</h3><pre>{}</pre>\
         <h3>Timeline</h3>{}<p class=\"legend\">Each dot is a write, and a hollow dot is a write that failed. A grey line is a \
         step, and a red line is a disturbance. Below, a write that only one of the runs made is highlighted.</p>\
         <div class=\"runs\">{}{}</div>{}{}{}</section>\n",
        escape(&finding.title),
        escape(&finding.disturbance),
        text::restart_sentence(finding),
        escape(&finding.step),
        escape(&finding.command),
        chart(clean, trial),
        row_table("Undisturbed run", clean, trial),
        row_table("This run", trial, clean),
        details("The controller's last requests", &finding.last_requests),
        details("The end of the controller's log", &finding.log),
        details("Trials that seem to show the same bug", &others),
    )
}

/// A trial stops at the step that differs. The undisturbed run's later writes would all look as if they were missing.
fn until_end_of_step<'a>(rows: &'a [TimelineRow], step: &str) -> &'a [TimelineRow] {
    let mut steps = rows.iter().enumerate().filter(|(_, row)| row.kind == RowKind::Step);
    steps.find(|(_, row)| row.text == step);
    steps.next().map_or(rows, |(next_step, _)| &rows[..next_step])
}

fn details(title: &str, lines: &[String]) -> String {
    match lines.is_empty() {
        true => String::new(),
        false => format!("<details><summary>{title}</summary><pre>{}</pre></details>", escape(&lines.join("\n"))),
    }
}

fn class_of(row: &TimelineRow) -> &'static str {
    match row.kind {
        RowKind::Step => "step",
        RowKind::Disturbance => "disturbance",
        RowKind::Write => "write",
        RowKind::FailedWrite => "failed",
    }
}

/// Draws both runs as lanes. Each event takes the same room, because writes come milliseconds apart and waits are long.
fn chart(clean: &[TimelineRow], trial: &[TimelineRow]) -> String {
    let spacing = (CHART_WIDTH - CHART_MARGIN) / (clean.len().max(trial.len()) + 1) as f64;
    let mut shapes = String::new();
    for (name, rows, y) in [("Undisturbed", clean, 22), ("This run", trial, 66)] {
        shapes += &format!(
            "<text x=\"0\" y=\"{}\">{name}</text><line class=\"lane\" x1=\"{CHART_MARGIN}\" x2=\"{CHART_WIDTH}\" y1=\"{y}\" y2=\"{y}\"/>",
            y + 5
        );
        for (index, row) in rows.iter().enumerate() {
            let x = CHART_MARGIN + spacing * (index + 1) as f64;
            let title = format!("<title>{:.2} s: {}</title>", row.seconds, escape(&row.text));
            let class = class_of(row);
            shapes += &match row.code {
                Some(_) => format!("<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y}\" r=\"5\">{title}</circle>"),
                None => format!(
                    "<line class=\"{class}\" x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"{}\" y2=\"{}\">{title}</line>",
                    y - 16,
                    y + 16
                ),
            };
        }
    }
    format!(
        "<svg viewBox=\"0 0 {CHART_WIDTH} 88\" role=\"img\" aria-label=\"The writes of both runs, in order\">{shapes}</svg>"
    )
}

/// Lists one run, and highlights each write for which `other` has no counterpart.
fn row_table(title: &str, rows: &[TimelineRow], other: &[TimelineRow]) -> String {
    let mut unmatched = HashMap::<&str, usize>::new();
    for row in other.iter().filter(|row| row.kind == RowKind::Write) {
        *unmatched.entry(&row.text).or_default() += 1;
    }
    let mut table = format!("<table class=\"code\"><tr><th colspan=\"3\">{title}</th></tr>");
    for row in rows {
        let mut class = class_of(row);
        if row.kind == RowKind::Write {
            match unmatched.get_mut(row.text.as_str()).filter(|count| **count > 0) {
                Some(count) => *count -= 1,
                None => class = "unmatched",
            }
        }
        let code =
            row.code.map(|code| if code == 0 { "no answer".to_owned() } else { code.to_string() }).unwrap_or_default();
        table += &format!(
            "<tr class=\"{class}\"><td>{:.2}&nbsp;s</td><td>{}</td><td>{code}</td></tr>",
            row.seconds,
            escape(&row.text)
        );
    }
    table + "</table>"
}

fn trial_table(report: &Report) -> String {
    let mut rows = String::new();
    for trial in &report.trials {
        let result = match (trial.finding, &trial.reason) {
            (Some(number), _) => format!("<a href=\"#finding-{number}\">Finding&nbsp;{number}</a>"),
            (None, Some(reason)) => format!("Not reached, because {}", escape(reason)),
            (None, None) => "Passed".to_owned(),
        };
        let replay = escape(&trial.replay);
        rows += &format!("<tr><td>{}<br><code>{replay}</code></td><td>{result}</td></tr>", escape(&trial.disturbance));
    }
    let open = if report.count(TrialResult::Failed) == 0 { " open" } else { "" };
    format!("<details{open}><summary>All {} trials</summary><table>{rows}</table></details>", report.trials.len())
}
