//! The report as JUnit XML, with a test case for each trial.

use super::markup::escape;
use super::{Report, TrialResult, TrialSummary, text};

pub(super) fn render(report: &Report) -> String {
    let counts = format!(
        r#"tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3}""#,
        report.trials.len(),
        report.count(TrialResult::Failed),
        report.count(TrialResult::NotReached),
        report.seconds
    );
    let cases = String::from_iter(report.trials.iter().map(|trial| test_case(report, trial)));
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuites {counts}>\n<testsuite name=\"coracle explore\" {counts}>\n{cases}</testsuite>\n</testsuites>\n"
    )
}

/// A trial that was not reached is skipped, because it is no pass.
fn test_case(report: &Report, trial: &TrialSummary) -> String {
    let content = match (trial.finding, &trial.reason) {
        (Some(number), _) => {
            let finding = &report.findings[number - 1];
            let details = match finding.replay == trial.replay {
                true => text::finding_lines(finding).join("\n"),
                false => format!("{}\nThis seems to be the same bug as {}.", trial.disturbance, finding.replay),
            };
            format!(r#"<failure message="Finding {number}: {}">{}</failure>"#, escape(&finding.title), escape(&details))
        }
        (None, Some(reason)) => format!(r#"<skipped message="Not reached, because {}"/>"#, escape(reason)),
        (None, None) => String::new(),
    };
    format!("<testcase classname=\"{}\" name=\"{}\">{content}</testcase>\n", trial.pattern, escape(&trial.replay))
}
