//! The scheduler's explanation of which nodes a pod fits on, and its display as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use coracle_escape::escape_line;

/// What the scheduler's rules say about each node for one pod, as [`Controls::why`](crate::Controls::why) returns verdict.
///
/// It displays as a table.
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().nodes(1).start().await?;
/// let pod = "
/// apiVersion: v1
/// kind: Pod
/// metadata: {name: web}
/// spec: {nodeSelector: {disk: ssd}, containers: [{name: app, image: nginx}]}";
/// cluster.apply_text(pod).await?;
///
/// let explanation = cluster.why("web").await?;
/// assert_eq!(explanation.nodes[0].score(), None);
/// assert!(explanation.nodes[0].refusals.contains_key("node-affinity"));
/// println!("{explanation}");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The node that the pod is bound to, if any.
    pub node: Option<String>,
    /// A sentence about the pod's scheduling. The text is for people, and may change.
    pub summary: String,
    /// Every node. Those that the pod fits on come first, best first. The others follow by name.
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
    /// The weighted score of each rule that scores the node, by the rule's name. Empty unless the pod fits.
    pub scores: BTreeMap<String, i64>,
}

impl NodeVerdict {
    /// The sum of the scores, or `None` if the pod does not fit.
    pub fn score(&self) -> Option<i64> {
        self.refusals.is_empty().then(|| self.scores.values().sum())
    }
}

impl Explanation {
    /// The heading and a row for each node, with a column for each rule that refuses or scores some node.
    fn rows(&self) -> Vec<Vec<String>> {
        let rules: BTreeSet<&String> =
            self.nodes.iter().flat_map(|verdict| verdict.refusals.keys().chain(verdict.scores.keys())).collect();
        let heading = ["node", "score"].into_iter().chain(rules.iter().map(|rule| rule.as_str()));
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let row = |verdict: &NodeVerdict| {
            let mark = if self.node.as_ref() == Some(&verdict.node) { " *" } else { "" };
            let cell =
                |rule: &&String| verdict.refusals.get(*rule).cloned().or(verdict.scores.get(*rule).map(i64::to_string));
            let first_cells =
                [format!("{}{mark}", verdict.node), or_dash(verdict.score().map(|score| score.to_string()))];
            first_cells.into_iter().chain(rules.iter().map(cell).map(or_dash)).collect()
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
