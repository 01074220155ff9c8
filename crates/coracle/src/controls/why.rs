//! Where a pod may go, by the scheduler's own rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use coracle_escape::escape_line;
use coracle_proto::v1::{self, ExplainPodRequest};

use super::containers::split_pod;
use crate::{Controls, Result};

/// What [`Controls::why`] found. It displays as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The node that the pod is on.
    pub node: Option<String>,
    /// Where the pod stands. The text is for people, and may change.
    pub summary: String,
    /// Every node: those that fit, best first, then the others by name.
    pub nodes: Vec<NodeVerdict>,
}

/// What the scheduler's rules say about one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeVerdict {
    /// The node's name.
    pub node: String,
    /// The reason of each rule that refuses the node, by the rule's name. Empty if the pod fits.
    pub refusals: BTreeMap<String, String>,
    /// The weighted score of each rule that has an opinion, by the rule's name. Empty unless the pod fits.
    pub scores: BTreeMap<String, i64>,
}

impl NodeVerdict {
    /// The sum of the scores, or `None` if the pod does not fit.
    pub fn score(&self) -> Option<i64> {
        self.refusals.is_empty().then(|| self.scores.values().sum())
    }
}

impl Controls {
    /// Judges every node for the pod `NAMESPACE/NAME`, or `NAME` in the namespace `default`.
    ///
    /// A pod that has a node is judged as if it were taken off it and placed again now.
    pub async fn why(&self, pod: &str) -> Result<Explanation> {
        let (namespace, pod) = split_pod(pod);
        let answer = self.cluster_control().explain_pod(ExplainPodRequest { namespace, pod }).await?.into_inner();
        let verdict = |v1::NodeVerdict { node, refusals, scores }| NodeVerdict { node, refusals, scores };
        Ok(Explanation {
            node: Some(answer.node).filter(|node| !node.is_empty()),
            summary: answer.summary,
            nodes: answer.nodes.into_iter().map(verdict).collect(),
        })
    }
}

impl Explanation {
    /// The heading and a row for each node, with a column for each rule that has something to say.
    fn rows(&self) -> Vec<Vec<String>> {
        let rules: BTreeSet<&String> =
            self.nodes.iter().flat_map(|it| it.refusals.keys().chain(it.scores.keys())).collect();
        let heading = ["node", "score"].into_iter().chain(rules.iter().map(|rule| rule.as_str()));
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let row = |it: &NodeVerdict| {
            let mark = if self.node.as_ref() == Some(&it.node) { " *" } else { "" };
            let cell = |rule: &&String| it.refusals.get(*rule).cloned().or(it.scores.get(*rule).map(i64::to_string));
            let lead = [format!("{}{mark}", it.node), or_dash(it.score().map(|score| score.to_string()))];
            lead.into_iter().chain(rules.iter().map(cell).map(or_dash)).collect()
        };
        std::iter::once(heading.map(str::to_uppercase).collect()).chain(self.nodes.iter().map(row)).collect()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&escape_line(&self.summary))?;
        if self.nodes.is_empty() {
            return Ok(());
        }
        let rows = self.rows();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
        let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
        for row in &rows {
            let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            write!(out, "\n{}", escape_line(cells.join("   ").trim_end()))?;
        }
        Ok(())
    }
}
